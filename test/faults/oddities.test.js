// Each of these must give the same result as the clean case.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {gzipSync} from 'node:zlib';
import test from 'ava';
import {averageWithItself} from '../helpers/average.js';
import {fixture, snapshot} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {
	inTurn, refusal, run, succeed, verdictOf, weightsOf,
} from './helpers/in-process.js';
import {failWith} from './helpers/intercept.js';
import {filesOf, sample, sampleNames} from './helpers/samples.js';
import {sampleOf} from './helpers/sampling.js';
import {repack} from './helpers/zip.js';

const writers = [['export'], ['reshard', '--world-size', 2], ['reshard', '--world-size', 2, '--to', 'sharded']];

/** All that the commands say and write for a checkpoint, except for paths and the contents of JSON files. */
async function resultsOf({source, out}, options) {
	const described = await succeed(['inspect', source, '--tensors']);
	const {status, evidence, warnings} = await verdictOf(source);
	const written = await inTurn(writers, async words => {
		const {code} = await run([...words, source, out], options);
		const digests = code === 0 ? Object.entries(snapshot(out)) : [];
		const files = digests.map(([name, digest]) => name.endsWith('.json') ? name : digest);
		const verdict = await verdictOf(out, {quick: true});
		fs.rmSync(out, {recursive: true, force: true});
		return {code, files, status: verdict.status};
	});
	return {
		...described, path: undefined, files: undefined, weight_bytes: undefined, status, evidence, warnings, written,
	};
}

const jsonFilesOf = ({source}) => filesOf(source).filter(file => file.endsWith('.json'));

const editTexts = edit => copy => {
	for (const file of jsonFilesOf(copy)) {
		fs.writeFileSync(file, edit(fs.readFileSync(file, 'utf8')));
	}
};

const oddFloats = String.raw`"best": NaN, "note": "NaN \" Infinity", "limits": [Infinity, -Infinity],`;

const oddities = {
	'a byte order mark': editTexts(text => `\uFEFF${text}`),
	'CRLF line ends': editTexts(text => `${text}\n`.replaceAll('\n', '\r\n')),
	'floats that JSON lacks': editTexts(text => text.replace('{', `{${oddFloats}`)),
	'stray files'({source}) {
		const junk = Buffer.from('\0\u0005\u0016\u0007junk');
		for (const file of filesOf(source)) {
			const names = ['.DS_Store', '.nfs000000000012', `._${path.basename(file)}`];
			writeTree(path.dirname(file), Object.fromEntries(names.map(name => [name, junk])));
		}
	},
};

for (const name of sampleNames) {
	test.serial(`${name} is the same with odd JSON, stray files, an odd path, or read-only`, async t => {
		const copy = sample(t, name);
		const clean = await resultsOf(copy);
		t.is(clean.status, 'ok');
		const applicable = jsonFilesOf(copy).length > 0 ? Object.keys(oddities) : ['stray files'];
		await inTurn(sampleOf(applicable, 1, name), async oddity => {
			const odd = sample(t, name);
			oddities[oddity](odd);
			t.deepEqual(await resultsOf(odd), clean, `with ${oddity}`);
		});

		const root = path.join(copy.home, 'my rün 模型 [1] $x');
		fs.renameSync(copy.root, root);
		const source = path.join(root, path.relative(copy.root, copy.source));
		const writes = ({name, isChange, parameters}) => isChange || (name === 'open' && parameters[1] !== 'read');
		const hook = operation => writes(operation) ? failWith('EROFS', operation) : operation.proceed();
		const readOnly = {root, hook};
		t.deepEqual(await resultsOf({source, out: path.join(copy.home, 'out/rés ult')}, readOnly), clean);
	});
}

test.serial('a config keeps its NaN and Infinity when its dtype is changed', async t => {
	const copy = sample(t, 'hf-index');
	oddities['floats that JSON lacks'](copy);
	await succeed(['export', copy.source, copy.out, '--dtype', 'bf16']);
	const config = fs.readFileSync(path.join(copy.out, 'config.json'), 'utf8');
	t.regex(config, /"best": NaN,[^]*\[Infinity, -Infinity][^]*"dtype": "bfloat16"/);
});

test.serial('a loss of NaN in trainer_state.json is unknown, and the step is still read', async t => {
	const copy = sample(t, 'hf-trainer');
	editTexts(text => text.replaceAll(/"loss": [\d.]+/g, '"loss": NaN'))(copy);
	t.like(await succeed(['inspect', copy.source]), {step: 3, loss: null, problem: null});
});

for (const [name, tracker, step] of [
	['deepspeed-zero1', 'latest', 'global_step2'],
	['dtensor-verl', 'latest_checkpointed_iteration.txt', '2'],
]) {
	test.serial(`${tracker} may have a newline, CRLF or a byte order mark`, async t => {
		const {root, weights} = sample(t, name);
		await inTurn([`${step}\n`, `${step}\r\n`, `\uFEFF${step} \n\n`], async text => {
			fs.writeFileSync(path.join(root, 'run', tracker), text);
			t.deepEqual(await weightsOf(path.join(root, 'run')), weights);
		});
	});
}

test.serial('a path may begin with ~, end in a slash, or be relative', async t => {
	const {home, weights} = sample(t, 'hf-index');
	const [realHome, cwd] = [process.env.HOME, process.cwd()];
	t.teardown(() => {
		process.env.HOME = realHome;
		process.chdir(cwd);
	});
	process.env.HOME = home;
	process.chdir(path.join(home, 'in/model'));
	const spellings = [
		['~/in/model', '~/out/a'],
		[`${home}/in/model/`, `${home}/out/b/`],
		['.', '../../out//c/.'],
		['./', '../../out/~'],
	];
	await inTurn(spellings, async words => succeed(['export', ...words, '--raw']));
	const exported = await inTurn(['a', 'b', 'c', '~'], async name => weightsOf(path.join(home, 'out', name)));
	t.deepEqual(exported, spellings.map(() => weights));
});

test.serial('a destination that holds only stray files is empty', async t => {
	const {source, out} = sample(t, 'hf-index');
	writeTree(out, {'.DS_Store': 'junk'});
	t.like(await run(['export', source, out]), {code: 0});
});

test.serial('storages that were saved on a GPU are read like any others', async t => {
	const {source, weights} = fixture('torch-cuda');
	t.true(fs.readFileSync(source).includes('cuda:3'));
	t.deepEqual(await weightsOf(source), weights);
});

for (const [dtype, spellings] of [
	['BF16', ['bfloat16', 'bf16', 'BF16', 'torch.bfloat16']],
	['F16', ['float16', 'FP16', 'f16', 'half']],
	['F32', ['float32', 'fp32', 'F32']],
]) {
	test.serial(`${spellings.join(', ')} are one dtype`, async t => {
		const {source, out} = sample(t, 'hf-index');
		const commands = [['export', source, out], averageWithItself(source, out)];
		await inTurn(commands, async words => {
			const results = await inTurn(spellings, async spelling => {
				await succeed([...words, '--dtype', spelling, '--overwrite']);
				return snapshot(out);
			});
			t.deepEqual(results, spellings.map(() => results[0]));
			t.like(await weightsOf(out), {'model.norm.weight': {dtype}});
		});
	});
}

const zip = fs.readFileSync(fixture('torch-cuda').source);
// The first entry's method, in its local header and in the directory.
const deflated = Buffer.from(zip).fill(8, 8, 9);
deflated[zip.indexOf('PK\u0001\u0002') + 10] = 8;
const legacy = fs.readFileSync(fixture('torch-legacy').source, 'latin1');
const bigEndianLegacy = Buffer.from(legacy.replace(/(little_endianq.)\u0088/s, '$1\u0089'), 'latin1');
const megatronFile = 'iter_0000100/mp_rank_00/model_optim_rng.pt';
const megatronRun = {[`run/${megatronFile}`]: zip, 'run/latest_checkpointed_iteration.txt': '100\n'};

for (const [kind, files, source, reason] of [
	['a compressed zip', {'a.pt': deflated}, 'a.pt', /compressed zip/],
	['a gzipped file', {'a.pt': gzipSync(zip)}, 'a.pt', /compressed file/],
	['a big-endian zip', {'a.pt': repack(zip, () => Buffer.from('big'), 'byteorder')}, 'a.pt', /big-endian/],
	['a big-endian legacy file', {'a.pt': bigEndianLegacy}, 'a.pt', /big-endian/],
	['Orbax', {'100/_CHECKPOINT_METADATA': '{}', '100/state/manifest.ocdbt': ''}, '100', /Orbax/],
	['a step in Megatron\'s legacy format', {[megatronFile]: zip}, 'iter_0000100', /Megatron/],
	['one rank\'s file in Megatron\'s legacy format', {[megatronFile]: zip}, megatronFile, /Megatron/],
	['a run in Megatron\'s legacy format', megatronRun, 'run', /Megatron/],
]) {
	test.serial(`${kind} is named and refused`, async t => {
		const root = makeTree(t, files);
		const input = path.join(root, source);
		const commands = [['inspect', input], ['verify', input], ['export', input, path.join(root, 'out')]];
		const said = await inTurn(commands, refusal);
		t.deepEqual(said.filter(text => !reason.test(text) || !text.includes('ckptop does not read')), []);
		t.false(fs.existsSync(path.join(root, 'out')));
	});
}
