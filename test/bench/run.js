// `npm run bench -- --help`. It needs Linux, with GNU cp, openssl and util-linux's script.
import os from 'node:os';
import process from 'node:process';
import {InvalidArgumentError, program} from 'commander';
import {appRows} from './app.js';
import {bucketRows} from './bucket-rows.js';
import {familyRows} from './family-rows.js';
import {loraRows} from './lora-rows.js';
import {nativeRows} from './native-rows.js';
import {race} from './race.js';
import {report, reportTargets} from './report.js';
import {runRows} from './run-rows.js';
import {scaleRows} from './scale-rows.js';
import {speedRows} from './speed-rows.js';
import {atMost, mebibyte, timeWithin} from './targets.js';
import {cli, dataDirectory, sweep} from './workshop.js';

const rows = {
	...speedRows,
	...familyRows,
	...nativeRows,
	...loraRows,
	...bucketRows,
	...runRows,
	...scaleRows,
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
	.option('--beside <cli.js>', 'also run another build of ckptop, which this one should stay within 5% of')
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
	for (const name of names) {
		try {
			const row = withOtherBuild(rows[name](size * mebibyte), beside);
			if (!dataOnly) {
				console.log(`\n${name}: ${row.title}`);
				// eslint-disable-next-line no-await-in-loop
				const lines = row.measure ? reportTargets(row, await row.measure()) : raceRow(row, runs, peers);
				console.log(lines.join('\n'));
			}
		} catch (error) {
			console.error(`${name} failed. ${error.message}`);
			process.exitCode = 1;
		}
	}
}

function withOtherBuild(row, otherCli) {
	const own = row.contenders?.ckptop;
	if (otherCli === undefined || !own) {
		return row;
	}

	const other = {...own, command: own.command.map(word => word === cli ? otherCli : word)};
	const memoryRatio = results => results.ckptop.rss / results['other build'].rss;
	const memory = atMost('peak RSS, ckptop / other build', 1.05, memoryRatio);
	return {
		...row,
		contenders: {...row.contenders, 'other build': other},
		targets: [...row.targets, timeWithin(1.05, 'ckptop', 'other build'), memory],
	};
}

function raceRow(row, runs, peers) {
	const contenders = peers ? row.contenders : withoutPeers(row.contenders);
	return report({...row, contenders}, race(contenders, runs * (row.repeats ?? 1)));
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
