// What only a real terminal can show. The screens themselves are tested in test/ui.
import fs from 'node:fs';
import path from 'node:path';
import {cursorOn, openApp, row, terminalTest as test} from '../helpers/app.js';
import {runWith} from '../helpers/saves.js';

// eslint-disable-next-line no-control-regex
const color = /\u001B\[(?:\d+;)*(?:3[0-8]|4[0-8]|9\d)[;m]/;
const modes = '#{alternate_on} #{cursor_flag} #{wrap_flag} #{mouse_any_flag}';
const withVariables = (run, variables) => ({...run, env: {...run.env, ...variables}});

async function assertRestored(t, app, status) {
	await app.shows('shell prompt', `exit status ${status}`, 'modes restored');
	t.is(await app.ask(modes), '0 1 1 0');
}

test('a resize repaints the pane whole, and q restores the terminal with its scrollback untouched', async t => {
	const app = await openApp(t, runWith(t, 100), [], {width: 160, height: 50});
	await app.shows(row('micro_100'), /STEP +SIZE/);
	t.is(await app.ask(modes), '1 0 0 1');
	await app.resize(40, 10);
	await app.shows(/disk.*\n.* micro_100 +\w+ +✔ ok/, /q quit\n$/);
	await app.resize(160, 50);
	const large = await app.shows(/STEP +SIZE/, /q quit\n$/);
	t.is(large.match(/CHECKPOINT/g).length, 1);
	t.is(await app.ask('#{history_size}'), '0');
	await app.press('q');
	await assertRestored(t, app, 0);
});

test('Ctrl-C restores the terminal, and --no-mouse leaves the mouse to it', async t => {
	const app = await openApp(t, runWith(t, 100), ['--no-mouse']);
	await app.shows(row('micro_100'));
	t.is(await app.ask(modes), '1 0 0 0');
	await app.press('C-c');
	await assertRestored(t, app, 0);
});

test('without UTF-8 the screen is ASCII, also under CI=true, and SIGTERM restores the terminal', async t => {
	const app = await openApp(t, withVariables(runWith(t, 100), {LC_ALL: 'C', CI: 'true'}));
	t.notRegex(await app.shows(/micro_100 .*\+ ok/), /\P{ASCII}/u);
	t.regex(await app.screen('-e'), color);
	await app.signal('SIGTERM');
	await assertRestored(t, app, 0);
});

test('a crash restores the terminal, with the error in view', async t => {
	const run = runWith(t, 100);
	const crash = path.join(run.home, 'crash.cjs');
	fs.writeFileSync(crash, 'process.on("SIGUSR2", () => { throw new Error("a bug"); });');
	const app = await openApp(t, withVariables(run, {NODE_OPTIONS: `--require ${crash}`}));
	await app.shows(row('micro_100', 'ok'));
	await app.signal('SIGUSR2');
	await assertRestored(t, app, 1);
	await app.shows('Error: a bug');
});

test('damage rings the bell, and under NO_COLOR the glyphs and words still tell the states', async t => {
	const app = await openApp(t, withVariables(runWith(t, 100, [200, {fault: 'flip'}]), {NO_COLOR: '1'}));
	await app.shows(row('micro_100', '✔ ok'), row('micro_200', '✖ corrupt'), 'a restart would pick micro_200');
	t.notRegex(await app.screen('-e'), color);
	t.is(await app.ask('#{window_bell_flag}'), '1');
});

test('a paste deletes nothing, whether or not the terminal marks it, and the mouse moves the cursor', async t => {
	const run = runWith(t, 100, 200);
	const app = await openApp(t, run);
	const screen = await app.shows(row('micro_200', 'ok'), row('micro_100', 'ok'));
	await app.paste('tmux copy', {isMarked: true});
	const line = screen.split('\n').findIndex(text => text.includes('  micro_100')) + 1;
	await app.type(`\u001B[<0;10;${line}M`);
	t.notRegex(await app.shows(cursorOn('micro_100')), /delete micro|pin micro|marked/);

	await app.paste('xyyy', {isMarked: false});
	await app.shows('Delete micro_100?', '▸ Cancel');
	await app.press('Enter', 'J');
	t.notRegex(await app.shows('0 of 2 active'), /delete/);
	t.deepEqual(fs.readdirSync(run.root), ['micro_100', 'micro_200']);
});

test('control characters in a name never reach the terminal', async t => {
	const app = await openApp(t, runWith(t, [100, {name: 'micro_100\u001B]2;x\u0007'}]), [], {width: 160});
	await app.shows(String.raw`newest good: micro_100\x1b]2;x\x07`);
	await app.press('e');
	await app.shows('$ ckptop export', '2 tensors');
	await app.press('Enter');
	await app.shows('✔ export');
	t.not(await app.ask('#{pane_title}'), 'x');
});

test('the command line reaches the terminal\'s clipboard', async t => {
	const run = runWith(t, 100);
	const app = await openApp(t, run);
	await app.tmux('set', '-g', 'set-clipboard', 'on');
	await app.shows(row('micro_100', 'ok'));
	await app.press('e', 'C-y');
	await app.shows('Sent 1 command line');
	t.is(await app.tmux('show-buffer'), `ckptop export ${run.root}/micro_100 ${run.root}-exports/micro_100`);
});
