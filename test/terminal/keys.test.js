import fs from 'node:fs';
import path from 'node:path';
import {
	cursorOn, openApp, row, terminalTest as test,
} from '../helpers/app.js';
import {
	rot, rotTime, runWith, writeSave,
} from '../helpers/saves.js';

const namesOn = screen => screen.match(/(?<=^\W*)micro_\d+(?= {2})/gm);

test('the movement keys go by a row, by a page and to the ends', async t => {
	const app = await openApp(t, runWith(t, ...Array.from({length: 60}, (_, index) => index + 1)), [], {width: 80, height: 24});
	await app.shows(cursorOn('micro_60'), '1-14 of 60');
	const script = [[['Down', 'j', 'j'], 57], [['Up', 'k'], 59], [['NPage'], 46], [['PPage'], 59], [['G'], 1], [['g'], 60]];
	/* eslint-disable no-await-in-loop */
	for (const [keys, step] of script) {
		await app.press(...keys);
		t.true(namesOn(await app.shows(cursorOn(`micro_${step}`))).includes(`micro_${step}`));
	}
	/* eslint-enable no-await-in-loop */
});

test('the cursor and the marks hold to their checkpoints as new ones land', async t => {
	const run = runWith(t, 100, 200);
	const app = await openApp(t, run);
	await app.shows(cursorOn('micro_200'));
	await app.press('Space');
	await app.shows('1 marked');
	writeSave(run.root, 300);
	const screen = await app.shows(row('micro_300', 'ok'));
	t.regex(screen, /● micro_200/);
	t.regex(screen, cursorOn('micro_100'));
	await app.press('Escape');
	await app.loses('●');
});

test('the list is filtered by status or name, and put in another order', async t => {
	const app = await openApp(t, runWith(t, [100, {loss: 2}], [200, {fault: 'flip', loss: 1}], [300, {loss: 3}]));
	await app.shows(row('micro_100', 'ok'));
	await app.type('/corrupt');
	t.deepEqual(namesOn(await app.shows('/corrupt', '1 of 3')), ['micro_200']);
	await app.press('C-u', '_', '3', 'Enter');
	t.deepEqual(namesOn(await app.shows('/_3', 'q quit')), ['micro_300']);
	await app.press('Escape', 'o');
	t.deepEqual(namesOn(await app.shows('oldest first')), ['micro_100', 'micro_200', 'micro_300']);
	await app.press('o');
	t.deepEqual(namesOn(await app.shows('lowest loss first')), ['micro_200', 'micro_100', 'micro_300']);
});

test('the details have the whole problem, the files, and tensors that can be searched', async t => {
	const app = await openApp(t, runWith(t, [100, {fault: 'nan'}]));
	await app.shows(row('micro_100', 'non-finite'));
	await app.press('Enter');
	await app.shows('Overview', /dtypes +│ 2 F32/, /ranks +│ 2/, 'NaN');
	await app.press('Right');
	await app.shows(/0 +weights_rank0\.safetensors/, /1 +.*weights_rank1\.safetensors/);
	await app.press('Right');
	await app.shows(/bias +F32 +\[4] +2\.000 +1\.00/, /weight +F32 +\[4, 2] +1 NaN/);
	await app.type('/nan');
	t.regex(await app.loses('bias'), /weight +F32/);
});

test('v verifies again, and finds rot that left the size and the time as they were', async t => {
	const run = runWith(t, 100);
	const file = path.join(run.root, 'micro_100/weights_rank0.safetensors');
	fs.utimesSync(file, rotTime, rotTime);
	const app = await openApp(t, run);
	await app.shows(row('micro_100', 'ok'));
	rot(file);
	await app.press('v');
	t.notRegex(await app.shows(row('micro_100', 'corrupt'), 'none verified'), /resume from/);
});

test('d compares a checkpoint with the one before, or two that are marked', async t => {
	const app = await openApp(t, runWith(t, [100, {value: 5}], [200, {value: 4}], [300, {value: 5}]));
	await app.shows(row('micro_100', 'ok'));
	await app.press('d');
	t.regex(await app.shows('diff micro_200 → micro_300', '1 of 2 tensors differ'), /weight +0\.250 +1\.00.*\n.*bias +equal/);
	await app.press('Escape', 'Space', 'j', 'Space', 'd');
	await app.shows('diff micro_100 → micro_300', 'all 2 tensors are equal');
});

test('p pins, and again releases', async t => {
	const run = runWith(t, 100);
	const app = await openApp(t, run);
	await app.shows(row('micro_100', 'ok'));
	await app.press('p');
	await app.shows(row('micro_100', 'pinned'));
	t.deepEqual(fs.readdirSync(`${run.root}-kept`), ['micro_100']);
	await app.press('p');
	await app.shows('unpin micro_100: done');
	await app.loses('pinned');
	t.false(fs.existsSync(`${run.root}-kept/micro_100`));
});

test('x asks with the focus on Cancel, and never deletes the last good checkpoint', async t => {
	const run = runWith(t, 100, 200);
	const app = await openApp(t, run);
	await app.shows(row('micro_100', 'ok'));
	await app.press('x');
	await app.shows('Delete micro_200?', '▸ Cancel');
	await app.press('Enter', 'J');
	t.notRegex(await app.shows('0 of 2 active'), /delete/);
	await app.press('Escape', 'x', 'Right', 'Enter');
	await app.shows('delete micro_200: done', '1 of 1');
	await app.press('x', 'y');
	await app.shows('last good checkpoint');
	t.deepEqual(fs.readdirSync(run.root), ['micro_100']);
});

test('--read-only turns pin and delete off, and the keys say why', async t => {
	const app = await openApp(t, runWith(t, 100, 200), ['--read-only']);
	await app.shows(row('micro_100', 'ok'), 'read-only');
	await app.press('x');
	t.notRegex(await app.shows('Pin and delete are off'), /Cancel/);
	await app.press('j');
	await app.loses('Pin and delete are off');
	await app.press('p');
	await app.shows('Pin and delete are off');
});

test('q asks first while a job is writing, and the jobs view cancels it', async t => {
	const run = runWith(t, [100, {rows: 4_000_000}], 200, 300, 400);
	const app = await openApp(t, run, ['--max-rate', '500KB']);
	await app.shows(row('micro_200', 'ok'));
	await app.press('G', 'e', 'Enter');
	await app.shows(/export micro_100 .*\d+% .*left/);
	await app.press('q');
	await app.shows('Quit, and cancel 1 job?', '▸ Cancel');
	await app.press('Enter', 'J');
	await app.shows(/▸ export +micro_100/);
	await app.press('x');
	await app.shows(/export +micro_100 .*cancelled/);
	t.false(fs.existsSync(`${run.root}-exports`));
	await app.press('Enter');
	await app.shows('$ ckptop export');
	await app.press('q');
	await app.shows('exit status 0');
});

test('? lists the keys of the screen that it was opened from', async t => {
	const app = await openApp(t, runWith(t, 100), [], {height: 50});
	await app.shows(row('micro_100', 'ok'));
	await app.press('?');
	await app.shows(/s +reshard to another world size/, /stalled +unfinished/);
	await app.press('Escape', 'J', '?');
	t.notRegex(await app.shows(/x +cancel it/), /reshard/);
});
