import {openApp, row, terminalTest as test} from '../helpers/app.js';
import {runWith} from '../helpers/saves.js';

// eslint-disable-next-line no-control-regex
const colour = /\u001B\[(?:\d+;)*(?:3[0-8]|4[0-8]|9\d)[;m]/;
const withVariables = (run, variables) => ({...run, env: {...run.env, ...variables}});

test('a resize down to 40 by 10 and back drops columns and brings them back', async t => {
	const app = await openApp(t, runWith(t, 100, 200, 300), [], {width: 160, height: 50});
	await app.shows(row('micro_100', 'ok'), /STEP +SIZE +AGE +LOSS +NORM +STATUS/, '╭─ loss');
	await app.resize(40, 10);
	const small = await app.shows(/^ +CHECKPOINT +AGE +STATUS$/m, /q quit\n$/);
	t.deepEqual(small.match(/micro_\d+(?= .*✔ ok)/g), ['micro_300', 'micro_200', 'micro_100']);
	t.regex(small, /^.*resume from micro_300\n.*RAM.*disk/);
	await app.resize(160, 50);
	const large = await app.shows(/STEP +SIZE +AGE +LOSS +NORM +STATUS/, /q quit\n$/);
	t.is(large.match(/CHECKPOINT/g).length, 1);
	t.is(await app.ask('#{history_size}'), '0');
});

test('every screen can be used at 40 by 10', async t => {
	const app = await openApp(t, runWith(t, 100, 200, 300), [], {width: 40, height: 10});
	await app.shows(row('micro_100', 'ok'));
	const screens = {
		e: 'Destination', s: 'rank 0', a: 'uniform', d: '1 of 2 tensors differ', Enter: 'Overview', J: 'verify', '?': 'move', x: '▸ Cancel',
	};
	/* eslint-disable no-await-in-loop */
	for (const [key, text] of Object.entries(screens)) {
		await app.press(key);
		t.regex(await app.shows(text, 'esc back'), /esc back.*\n$/);
		await app.press('Escape');
		await app.shows('q quit');
	}
	/* eslint-enable no-await-in-loop */
});

test('NO_COLOR leaves out the colours, and the glyphs and words still tell the states', async t => {
	const run = runWith(t, 100, [200, {fault: 'flip'}]);
	const [coloured, plain] = [await openApp(t, run), await openApp(t, withVariables(run, {NO_COLOR: '1'}))];
	await Promise.all([coloured, plain].map(async app => app.shows(row('micro_100', '✔ ok'), row('micro_200', '✖ corrupt'))));
	t.regex(await coloured.screen('-e'), colour);
	t.notRegex(await plain.screen('-e'), colour);
});

test('without UTF-8 the screen is ASCII, also under CI=true', async t => {
	const app = await openApp(t, withVariables(runWith(t, 100), {LC_ALL: 'C', CI: 'true'}));
	t.notRegex(await app.shows(/micro_100 .*\+ ok/), /\P{ASCII}/u);
});

test('control characters in a name are shown escaped', async t => {
	const app = await openApp(t, runWith(t, [100, {name: 'micro_100\u001B]2;x\u0007'}]), [], {width: 160});
	await app.shows(String.raw`resume from micro_100\x1b]2;x\x07`);
	await app.press('e');
	await app.shows('$ ckptop export', '2 tensors');
	await app.press('Enter');
	await app.shows('✔ export');
	t.not(await app.ask('#{pane_title}'), 'x');
});
