import {execFileSync} from 'node:child_process';
import test from 'ava';
import {ckptop, ckptopJson, refuses} from '../helpers/cli.js';
import {columns} from '#source/cli/columns.js';
import packageJson from '#package' with {type: 'json'};

test('with --json, a failure is one object with its code and fields', async t => {
	const [refusal, usage] = await Promise.all([
		ckptopJson(['export', 'hdfs://host/model', 'out'], {code: 1}),
		ckptopJson(['export', '--no-such-flag'], {code: 2}),
	]);
	t.like(refusal, {code: 'unsupported-scheme', scheme: 'hdfs'});
	t.regex(refusal.message, /hdfs:\/\/ URL/);
	t.like(usage, {code: 'usage', message: 'unknown option \'--no-such-flag\''});
});

test('a slip on the command line is told what to type', async t => {
	await Promise.all([
		refuses(t, ['convert', 'in', 'out'], /unknown command 'convert'/, {code: 2}),
		refuses(t, ['average', '--output', 'out'], /Name the inputs/, {code: 2}),
	]);
});

test('a Node without zlib.crc32 is refused by its version', async t => {
	const withoutCrc = 'data:text/javascript,import zlib from "node:zlib"; delete zlib.crc32';
	const {code, stderr} = await ckptop(['--version'], {nodeOptions: ['--import', withoutCrc]});
	t.is(code, 1);
	t.true(stderr.includes(`is not supported. It needs ${packageJson.engines.node}.`));
});

test('bash completes commands, their options and the choices of an option', async t => {
	const {stdout: script} = await ckptop(['completion', 'bash']);
	const complete = line => {
		const ask = 'COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _ckptop; echo "$COMPREPLY"';
		return execFileSync('bash', ['-c', `${script}\n${ask}`, 'bash', ...line.split(' ')], {encoding: 'utf8'}).trim();
	};

	t.is(complete('ckptop resh'), 'reshard');
	t.is(complete('ckptop prune run --keep-l'), '--keep-last');
	t.is(complete('ckptop average --method s'), 'sqrt');
	t.is(complete('ckptop verify ru'), '', 'The shell completes paths itself.');
});

test('columns line up by the cells that a terminal uses', t => {
	t.deepEqual(columns([['模型', 'a'], ['cafe\u0301', 'b'], ['xyzzy', 'c']]), ['模型   a', 'cafe\u0301   b', 'xyzzy  c']);
});
