// A trainer may rewrite or rotate a checkpoint at any moment of our reading it.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import test from 'ava';
import {run} from './helpers/in-process.js';
import {failWith} from './helpers/intercept.js';
import {filesOf, sample} from './helpers/samples.js';
import {setScene} from './helpers/scene.js';

const isData = file => /\.(?:safetensors|bin|pt|distcp)$/.test(file);

const changes = {
	'rewritten in place'(file) {
		const data = fs.readFileSync(file);
		// A safetensors file keeps its header, so that it stays well-formed.
		fs.writeFileSync(file, data.fill(0x3C, file.endsWith('.safetensors') ? 8 + data.readUInt32LE(0) : 0));
	},
	replaced(file) {
		fs.writeFileSync(`${file}.new`, Buffer.alloc(fs.statSync(file).size));
		fs.renameSync(`${file}.new`, file);
	},
	'cut short': file => fs.truncateSync(file, 10),
	removed: file => fs.rmSync(file),
};

/** Runs a command once for each of a spread of its reads, changing the file just before that read. Resolves to the outcomes. */
async function changeAtEach({root, source}, words, change, target = 0) {
	const originals = filesOf(source).map(file => [file, fs.readFileSync(file)]);
	for (const [file] of originals) {
		fs.utimesSync(file, 1000, 1000);
	}

	let seen = 0;
	const outcome = await run(words, {
		root,
		hook(operation) {
			if (isData(operation.file) && operation.name === 'read' && seen++ === target) {
				change(operation.file);
			}

			return operation.proceed();
		},
	});
	for (const [file, data] of originals) {
		fs.writeFileSync(file, data);
	}

	return seen > target ? [outcome, ...await changeAtEach({root, source}, words, change, Math.ceil((target + 1) * 1.25))] : [];
}

for (const [how, change] of Object.entries(changes)) {
	for (const writer of ['export', 'average', 'reshard of sharded', 'consolidate', 'redist', 'to-safetensors']) {
		test.serial(`${writer} fails if a file is ${how} while it is read`, async t => {
			const scene = await setScene(t, writer);
			const outcomes = await changeAtEach(scene, [...scene.words, '--overwrite'], change);
			t.log(`${outcomes.length} changes`);
			t.true(outcomes.length > 0);
			t.deepEqual(outcomes.filter(({code}) => code !== 1), []);
		});
	}

	for (const name of ['hf-index', 'sharded', 'dcp-2d']) {
		test.serial(`verify of ${name} never calls a file ok or corrupt that is ${how} while it is read`, async t => {
			const copy = sample(t, name);
			const outcomes = await changeAtEach(copy, ['verify', copy.source, '--json'], change);
			t.log(`${outcomes.length} changes`);
			t.true(outcomes.length > 0);
			t.deepEqual(outcomes.filter(({stdout, stderr}) => !stdout.includes('"status":"incomplete"') && !(stdout === '' && /changed or was removed|does not exist/.test(stderr))), []);
		});
	}
}

for (const name of ['hf-trainer', 'dcp-safetensors', 'boostr']) {
	test.serial(`an I/O error at any operation of verifying ${name} is no verdict`, async t => {
		const {root, source} = sample(t, name);
		const failAt = async target => {
			let seen = 0;
			const {code, stdout, stderr} = await run(['verify', source], {root, hook: operation => seen++ === target ? failWith('EIO', operation) : operation.proceed()});
			return seen > target ? [code === 1 && stdout === '' && stderr.includes('(EIO)'), ...await failAt(target + 1)] : [];
		};

		const outcomes = await failAt(0);
		t.log(`${outcomes.length} faults`);
		t.deepEqual([...new Set(outcomes)], [true]);
	});
}
