import {execFileSync} from 'node:child_process';
import test from 'ava';
import {exportArguments, formatCommandLine} from '#source/watch/jobs/command-line.js';
import {defaultJobs, defaultMemoryFloor} from '#source/watch/jobs/option-values.js';

test('a shell turns a printed command line back into the same words', t => {
	const words = ['a b', 'it\'s', '"$HOME"', '`id`', '*', '~', '', 'é漢', 'line\nbreak', '\u001B[2J\'\\', '\u202Eexe'];
	const line = formatCommandLine(words);
	t.notRegex(line, /[\p{Cc}\u202E]/u);
	const script = String.raw`ckptop() { printf '%s\0' "$@"; }; ${line}`;
	t.deepEqual(execFileSync('bash', ['-c', script], {encoding: 'utf8'}).split('\0').slice(0, -1), words);
});

test('a job is given the limits of the app, and no flag for a default', t => {
	const request = {source: '/a', destination: '/b'};
	const limits = {
		jobs: defaultJobs(), memoryFloor: defaultMemoryFloor, allowLarge: false, offRoot: false,
	};
	t.deepEqual(exportArguments(request, limits), ['export', '/a', '/b']);
	t.is(exportArguments(request, {
		jobs: 99, maxRate: 5, memoryFloor: 0, allowLarge: true, offRoot: true,
	}).join(' '), 'export /a /b --jobs 99 --max-rate 5 --memory-floor 0 --allow-large --off-root');
});
