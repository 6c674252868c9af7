// `npm run bench -- --help`. It needs Linux, with GNU cp, openssl and util-linux's script.
import os from 'node:os';
import process from 'node:process';
import {InvalidArgumentError, program} from 'commander';
import {appRows} from './app.js';
import {bucketRows} from './bucket-rows.js';
import {Comparison} from './comparison.js';
import {familyRows} from './family-rows.js';
import {frontierRows} from './frontier-rows.js';
import {ggufRows} from './gguf-rows.js';
import {logRows} from './log-rows.js';
import {loraRows} from './lora-rows.js';
import {mergeRows} from './merge-rows.js';
import {nativeRows} from './native-rows.js';
import {quantisedRows} from './quantised-rows.js';
import {race} from './race.js';
import {report, reportTargets} from './report.js';
import {runRows} from './run-rows.js';
import {scaleRows} from './scale-rows.js';
import {speedRows} from './speed-rows.js';
import {mebibyte} from './targets.js';
import {cli, dataDirectory, sweep} from './workshop.js';

const rows = {
	...speedRows,
	...familyRows,
	...nativeRows,
	...loraRows,
	...ggufRows,
	...mergeRows,
	...quantisedRows,
	...bucketRows,
	...runRows,
	...logRows,
	...scaleRows,
	...frontierRows,
	...appRows,
};

await program
	.name('npm run bench --')
	.description('Times ckptop beside the hardware\'s limit and its peers.\n'
		+ `Inputs are kept in ${dataDirectory}: about 80 GiB for all rows at full size.`)
	.argument('[rows...]', 'names of rows; a name that ends in * is a prefix', ['*'])
	.option('--size <MiB>', 'size of the weights; the memory and width rows scale with it', positiveInteger, 2048)
	.option('--runs <count>', 'timed rounds, after one that warms up and is checked', positiveInteger, 3)
	.option('--no-peers', 'skip the Python peers, and the checks that compare with their output')
	.option('--beside <build>', 'compare with another build of ckptop: its tarball, or its dist/cli.js')
	.option('--data-only', 'make the inputs and stop')
	.addHelpText('after', `\nRows:\n  ${Object.keys(rows).join('\n  ')}`)
	.action(main)
	.parseAsync();

async function main(patterns, {size, runs, peers, beside, dataOnly}) {
	const names = new Set(patterns.flatMap(pattern => select(pattern)));
	const memory = (os.totalmem() / (2 ** 30)).toFixed(0);
	const processor = `${os.availableParallelism()} cores of ${os.cpus()[0].model}`;
	console.log(`${processor}, ${memory} GiB, Linux ${os.release()}, Node ${process.versions.node}`);
	console.log(`${size} MiB of weights, median of ${runs}, --jobs 2, sync included for all that write`);

	sweep();
	const comparison = beside && !dataOnly ? new Comparison(beside) : undefined;
	for (const name of names) {
		try {
			const row = rows[name](size * mebibyte);
			if (!dataOnly) {
				console.log(`\n${name}: ${row.title}`);
				// eslint-disable-next-line no-await-in-loop
				const lines = await measureRow(row, {runs, peers}, comparison, name);
				console.log(lines.join('\n'));
			}
		} catch (error) {
			console.error(`${name} failed. ${error.message}`);
			process.exitCode = 1;
		}
	}

	if (comparison) {
		console.log(`\nThis build / ${beside}\n${comparison.report().join('\n')}`);
	}
}

async function measureRow(row, {runs, peers}, comparison, name) {
	if (row.measure) {
		return reportTargets(row, await (comparison?.measure(name, row, runs) ?? row.measure(cli)));
	}

	const chosen = peers ? row.contenders : withoutPeers(row.contenders);
	const contenders = comparison?.withOtherBuild(chosen) ?? chosen;
	const results = race(contenders, runs * (row.repeats ?? 1));
	comparison?.record(name, results);
	return report({...row, contenders}, results);
}

function select(pattern) {
	const matches = name => pattern.endsWith('*') ? name.startsWith(pattern.slice(0, -1)) : name === pattern;
	const names = Object.keys(rows).filter(name => matches(name));
	if (names.length === 0) {
		program.error(`There is no row called ${pattern}. See --help.`);
	}

	return names;
}

function withoutPeers(contenders) {
	return Object.fromEntries(Object.entries(contenders).map(([name, contender]) => [name, {
		...contender,
		skipped: contender.isPeer ? '--no-peers' : undefined,
		expect: contender.expect === 'reference' ? undefined : contender.expect,
	}]));
}

function positiveInteger(text) {
	if (!/^[1-9]\d*$/.test(text)) {
		throw new InvalidArgumentError('It must be a positive integer.');
	}

	return Number(text);
}
