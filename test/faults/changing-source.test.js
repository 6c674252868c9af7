// A trainer may rewrite or rotate a checkpoint at any moment of our reading it.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import test from 'ava';
import {inTurn, run} from './helpers/in-process.js';
import {failWith} from './helpers/intercept.js';
import {filesOf, sample} from './helpers/samples.js';
import {allOrSampled, range, sampleOf} from './helpers/sampling.js';
import {setScene} from './helpers/scene.js';

const isData = file => /\.(?:safetensors|bin|pt|distcp)$/.test(file);

// Verify first finds the key under which to store its verdict. Those reads are no part of the verdict.
Error.stackTraceLimit = 100;
function isForLedger({name}) {
	const {stack} = new Error('Who calls?');
	return name.endsWith('Async') || (stack.includes('/source/runs/') && !stack.includes('/models/examine/'));
}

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

/** Runs a command, and changes the data file that its read of the number `target` is about to read. */
async function changeAt({root, source}, words, change, target) {
	const originals = filesOf(source).map(file => [file, fs.readFileSync(file)]);
	for (const [file] of originals) {
		fs.utimesSync(file, 1000, 1000);
	}

	let reads = 0;
	const outcome = await run(words, {
		root,
		hook(operation) {
			if (isData(operation.file) && operation.name === 'read' && !isForLedger(operation) && reads++ === target) {
				change(operation.file);
			}

			return operation.proceed();
		},
	});
	for (const [file, data] of originals) {
		fs.writeFileSync(file, data);
	}

	return {...outcome, reads};
}

/** The outcomes of one run for each read of a command, with the change just before that read. */
async function changeAtEach(scene, words, how) {
	const {reads} = await changeAt(scene, words);
	// The first read is of a header, and the others mostly of tensors.
	const targets = new Set([0, ...sampleOf(range(reads), 1, `${how} ${reads}`)]);
	return inTurn(targets, async target => changeAt(scene, words, changes[how], target));
}

function isIncompleteOrChanged({stdout}) {
	const {status, code} = JSON.parse(stdout);
	return status === 'incomplete' || code === 'ECHANGED' || code === 'ENOENT';
}

for (const how of Object.keys(changes)) {
	for (const writer of ['export', 'average', 'reshard of sharded', 'consolidate', 'redist', 'to-safetensors']) {
		test.serial(`${writer} fails if a file is ${how} while it is read`, async t => {
			const scene = await setScene(t, writer);
			const outcomes = await changeAtEach(scene, [...scene.words, '--overwrite'], how);
			t.log(`${outcomes.length} changes`);
			t.true(outcomes.length > 0);
			t.deepEqual(outcomes.filter(({code}) => code !== 1), []);
		});
	}

	for (const name of ['hf-index', 'sharded', 'dcp-2d']) {
		test.serial(`verify of ${name} never calls a file ok or corrupt that is ${how} while it is read`, async t => {
			const copy = sample(t, name);
			const outcomes = await changeAtEach(copy, ['verify', copy.source, '--json'], how);
			t.log(`${outcomes.length} changes`);
			t.true(outcomes.length > 0);
			t.deepEqual(outcomes.filter(outcome => !isIncompleteOrChanged(outcome)), []);
		});
	}
}

for (const name of ['hf-trainer', 'dcp-safetensors', 'boostr']) {
	test.serial(`an I/O error at ${allOrSampled} operations of verifying ${name} is no verdict`, async t => {
		const {root, source} = sample(t, name);
		const failAt = async target => {
			let count = 0;
			const isStruck = operation => !isForLedger(operation) && count++ === target;
			const hook = operation => isStruck(operation) ? failWith('EIO', operation) : operation.proceed();
			return {...await run(['verify', source], {root, hook}), count, target};
		};

		const {count} = await failAt();
		const outcomes = await inTurn(sampleOf(range(count), 12, name), failAt);
		t.log(`${outcomes.length} faults`);
		t.true(outcomes.length > 0);
		const isRefusal = ({code, stdout, stderr}) => code === 1 && stdout === '' && stderr.includes('(EIO)');
		t.deepEqual(outcomes.filter(outcome => !isRefusal(outcome)), []);
	});
}
