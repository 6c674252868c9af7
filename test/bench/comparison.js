// `--beside`: each row runs with this build and with another, in alternating order.
import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import {inOrderOfRound, median} from './race.js';
import {table} from './report.js';
import {cli} from './workshop.js';

const mostRatio = 1.05;
const otherName = name => `${name}, other build`;

export class Comparison {
	lines = [];

	constructor(build) {
		// `npm run` starts a script in the package's root, wherever it was typed.
		const file = path.resolve(process.env.INIT_CWD ?? '', build);
		this.otherCli = file.endsWith('.js') ? file : unpack(file);
	}

	/** Puts the other build's contender right after each one that runs this build. */
	withOtherBuild(contenders) {
		return Object.fromEntries(Object.entries(contenders).flatMap(([name, contender]) => {
			const command = contender.command.map(word => word === cli ? this.otherCli : word);
			// Two versions must not read, or migrate, each other's stored verdicts.
			const other = {...contender, command, isReference: false, state: 'other-state'};
			return [[name, contender], ...contender.command.includes(cli) ? [[otherName(name), other]] : []];
		}));
	}

	record(rowName, results) {
		for (const [name, own] of Object.entries(results).filter(([name]) => otherName(name) in results)) {
			const other = results[otherName(name)];
			const label = name === 'ckptop' ? rowName : `${rowName}: ${name}`;
			const ratio = key => own[key] / other[key];
			this.addLine(label, {time: ratio('seconds'), cpu: ratio('cpu'), memory: ratio('rss')});
		}
	}

	/** For a row that measures its own figures. Resolves to those of this build's last round. */
	async measure(rowName, row, rounds) {
		if (!row.isComparable) {
			return row.measure(cli);
		}

		const [own, other] = [[], []];
		for (let round = 0; round < rounds; round++) {
			for (const [program, samples] of inOrderOfRound([[cli, own], [this.otherCli, other]], round)) {
				// eslint-disable-next-line no-await-in-loop -- One measurement at a time.
				samples.push(await row.measure(program));
			}
		}

		for (const {label, figure} of row.targets.filter(({unit}) => unit !== 'keys')) {
			const ratio = median(own.map(each => figure(each))) / median(other.map(each => figure(each)));
			this.addLine(`${rowName}: ${label}`, /heap|RSS/.test(label) ? {memory: ratio} : {time: ratio});
		}

		return own.at(-1);
	}

	addLine(label, {time, cpu, memory}) {
		const isWorse = time > mostRatio || memory > mostRatio;
		const ratios = [time, cpu, memory].map(ratio => ratio?.toFixed(2) ?? '');
		this.lines.push([label, ...ratios, isWorse ? 'MISSED' : 'holds']);
	}

	report() {
		return table([['', 'time', 'CPU', 'peak RSS', `≤ ${mostRatio}`], ...this.lines]);
	}
}

/** Returns the program in a tarball of `dist/` and `package.json`, such as `npm pack` makes. */
function unpack(tarball) {
	const directory = fs.mkdtempSync(path.join(os.tmpdir(), 'ckptop-beside-'));
	process.once('exit', () => fs.rmSync(directory, {recursive: true}));
	execFileSync('tar', ['--extract', '--file', tarball, '--directory', directory]);
	const program = ['dist/cli.js', 'package/dist/cli.js'].find(name => fs.existsSync(path.join(directory, name)));
	if (!program) {
		throw new Error(`${tarball} holds no dist/cli.js.`);
	}

	return path.join(directory, program);
}
