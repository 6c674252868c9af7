// One case is a seed, which picks a checkpoint, a file and a mutation. The only outcomes allowed are a valid result
// and a named error.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import {sha256} from '../../helpers/scratch.js';
import {run, verdictOf} from './in-process.js';
import {createRandom, mutateBytes, mutationsFor} from './mutate.js';
import {
	filesOf, sample, sampleNames, withContent,
} from './samples.js';
import {UserError} from '#source/core/errors.js';
import {bytesOf} from '#source/core/pieces.js';
import {readPickle} from '#source/formats/codecs/pickle/read.js';
import {writePickle} from '#source/formats/codecs/pickle/write.js';
import {runPlan} from '#source/engine/run.js';

const pickles = filesOf(path.join(import.meta.dirname, '../../fixtures/pickles'))
	.filter(file => file.endsWith('.pkl'))
	.map(file => fs.readFileSync(file));

// These files decide the most, so they are picked three times as often.
const indexFile = /(?:\.metadata|manifest.*\.json|meta\.json|model_states\.pt)$/;

const writers = [
	['export'],
	['export', '--dtype', 'bf16'],
	['reshard', '--world-size', 2, '--as-run'],
	['reshard', '--world-size', 1, '--allow', 'frozen-parameters'],
	['reshard', '--world-size', 2, '--to', 'sharded'],
];

// A mutation can make a valid view that repeats one element for gigabytes.
const mostBytes = 2 ** 22;

/** Returns the function that runs a case, which resolves to `{reader, outcome}`. */
export function createFuzzer(t) {
	const names = [...sampleNames, 'torch-views', 'dtensor-strided', 'dcp-flat', 'energon-global'];
	const samples = names.map(name => sample(t, name));
	return async seed => {
		const random = createRandom(seed);
		const chosen = random.pick(samples);
		const files = filesOf(chosen.source).flatMap(each => indexFile.test(each) ? [each, each, each] : each);
		const file = random.pick(files);
		const original = fs.readFileSync(file);
		const {reader, ways} = mutationsFor(file, original);
		const mutated = random.pick(ways)(original, random);
		try {
			const check = async () => withManifestFor(file, mutated, async () => exercise(chosen, random));
			return {reader, outcome: await withContent(file, mutated, check)};
		} catch (error) {
			throw new Error(`Seed ${seed}, ${chosen.name}, ${path.basename(file)}: ${error.message}`, {cause: error});
		} finally {
			fs.rmSync(chosen.out, {recursive: true, force: true});
		}
	};
}

/** A case for the pickle reader alone, in every protocol. What it accepts, the writer must take too. */
export function fuzzPickle(seed) {
	const random = createRandom(seed);
	try {
		writePickle(readPickle(mutateBytes(random.pick(pickles), random), 'fuzzed').value);
		return {reader: 'pickle', outcome: 'ok'};
	} catch (error) {
		assert.ok(error instanceof UserError, `Seed ${seed}, pickle: ${error.stack}`);
		return {reader: 'pickle', outcome: 'refused'};
	}
}

/** Puts a mutated file's size and hash in its manifest, so that the mutation reaches the file's own reader. */
async function withManifestFor(file, data, check) {
	if (!/(?:weights|optimizer)_rank/.test(file)) {
		return check();
	}

	const manifestFile = path.join(path.dirname(file), 'manifest.json');
	const manifest = JSON.parse(fs.readFileSync(manifestFile, 'utf8'));
	const entries = {...manifest.files, ...manifest.optimizer_files};
	Object.assign(entries[path.basename(file)], {bytes: data.length, sha256: sha256(data)});
	return withContent(manifestFile, JSON.stringify(manifest), check);
}

async function exercise({source, out}, random) {
	const inspected = await run(['inspect', source, '--tensors', '--json']);
	if (inspected.code !== 0) {
		return 'refused';
	}

	const {status} = await verdictOf(source, {run: runIfSmall});
	if (status !== 'ok' || JSON.parse(inspected.stdout).weight_bytes > mostBytes) {
		return status;
	}

	const words = random.pick(writers);
	const {code, stdout} = await run([...words, source, out]);
	assert.deepEqual(fs.readdirSync(path.dirname(out)), code === 0 ? [path.basename(out)] : []);
	if (code === 0) {
		const save = words.includes('--as-run') ? JSON.parse(stdout).resume.path : out;
		const written = await verdictOf(save, {quick: true});
		assert.equal(written.status, 'ok', `${words.join(' ')} wrote what does not verify: ${written.message}`);
	}

	return code === 0 ? 'written' : 'ok';
}

async function runIfSmall(plan, ...rest) {
	if (plan.measurements.some(({tensor}) => bytesOf(tensor) > mostBytes)) {
		throw new UserError('too-large', 'Too large to read in a test.');
	}

	return runPlan(plan, ...rest);
}
