import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {inTurn, refusal, run, succeed} from '../faults/helpers/in-process.js';
import {ckptopJson, refuses} from '../helpers/cli.js';
import {copyOfFixture, fixture} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {requireDisk} from '#source/output/headroom.js';
import {findStagingHome} from '#source/output/staging-home.js';
import {copyOf, writingPlan} from '#source/engine/plan.js';
import {parseSize} from '#source/api/define/types.js';

test.serial('a dry run writes nothing, and foretells the files exactly', async t => {
	const {source, out} = copyOfFixture(t, 'sharded');
	const destination = path.join(out, 'deep');
	const words = ['reshard', source, destination, '--world-size', 2];
	const {files} = await succeed([...words, '--dry-run']);
	t.false(fs.existsSync(out));
	await succeed(words);
	t.deepEqual(files.map(({name}) => name).toSorted(), fs.readdirSync(destination));
	t.deepEqual(files, files.map(({name}) => ({name, bytes: fs.statSync(path.join(destination, name)).size})));
});

test.serial('among a trainer\'s checkpoints there is a warning, and output is staged outside the run', async t => {
	const {source} = copyOfFixture(t, 'sharded');
	const runDirectory = path.dirname(source);
	const home = path.dirname(runDirectory);
	t.deepEqual(findStagingHome(path.join(runDirectory, 'new/deep'), false), {home, isAmongCheckpoints: true});
	const {warnings} = await succeed(['export', source, path.join(runDirectory, 'hf')]);
	t.regex(warnings[0], /among a trainer's checkpoints/);
});

test.serial('earlier exports are not taken for a trainer\'s checkpoints', t => {
	const exports = makeTree(t, {
		'micro_1/model.safetensors': '',
		'micro_2/manifest.json': '{"format": "sharded", "resharded_from": {}}',
	});
	t.deepEqual(findStagingHome(path.join(exports, 'micro_3'), false), {home: exports, isAmongCheckpoints: false});
});

test.serial('the memory floor comes from the environment too, and --allow-large overrides it', async t => {
	const {source, out} = copyOfFixture(t, 'hf-bin');
	const env = {CKPTOP_MEMORY_FLOOR: '900 TiB'};
	await refuses(t, ['export', source, out], /Not enough memory.*floor of 900 TiB/, {env});
	t.like(await ckptopJson(['export', source, out, '--allow-large'], {env}), {dst: out});
});

test.serial('an output that does not fit is refused, and so is the root filesystem with --off-root', t => {
	const plan = writingPlan([{name: 'huge', segments: [copyOf({dtype: 'U8', shape: [2 ** 52]})]}], true);
	const error = t.throws(() => requireDisk(makeTree(t), plan, {}), {code: 'not-enough-disk'});
	t.regex(error.message, /^Not enough disk: the output takes 4 PiB/);
	t.true(error.fields.needed >= 2 ** 52 && error.fields.free < 2 ** 52);
	t.throws(() => requireDisk('/absent/out', writingPlan([], true), {offRoot: true}), {message: /root filesystem/});
});

test.serial('a malformed argument is a usage error, and an impossible one a refusal', async t => {
	const {source, out} = copyOfFixture(t, 'sharded');
	await refuses(t, ['reshard', source, out, '--world-size', 'many'], /must be a number/, {code: 2});
	const {code, stderr} = await run(['reshard', source, out]);
	t.is(code, 2);
	t.regex(stderr, /--world-size/);
	await inTurn(['0', '-1', '1.5'], async size => {
		t.regex(await refusal(['reshard', source, out, '--world-size', size]), /whole number from 1/);
	});
	const said = await refusal(['reshard', fixture('dcp-2d').source, out, '--world-size', 2]);
	t.regex(said, /needs no resharding.*--to sharded/);
});

test.serial('sizes are decimal unless they say i', t => {
	const sizes = ['5GB', '500 MiB', '1.5g', '12', 'big', '-1'].map(text => parseSize(text));
	t.deepEqual(sizes, [5e9, 500 * (2 ** 20), 1.5e9, 12, undefined, undefined]);
});
