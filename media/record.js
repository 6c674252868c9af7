// `npm run record` plays the demo in a real tmux, and writes what the pane showed to demo.gif.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import {setTimeout} from 'node:timers/promises';
import gifenc from 'gifenc';
import {Terminal} from '../test/helpers/tmux.js';
import {paint} from './picture.js';

const size = {width: 104, height: 24};
const home = fs.mkdtempSync(path.join(os.tmpdir(), 'ckptop-record-'));
const app = await Terminal.open({home, env: {}}, ['demo'], size);
const frames = [];

/* eslint-disable no-await-in-loop */
try {
	await app.shows(/micro_1000 .*stalled/);
	await watchUntil(/micro_1100 .*ok/, 1.5);
	await play(['k', 0.3], ['k', 0.3], ['k', 0.6], ['e', 2.5], ['Enter', 0]);
	await watchUntil(/✔ export/, 1.2);
	await play(['s', 1.2], ['3', 1.8], ['Enter', 0.9], ['Enter', 0.9], ['Enter', 2.2], ['Enter', 0]);
	await watchUntil(/✔ reshard/, 1.2);
	await play(['Space', 0.3], ['j', 0.3], ['Space', 0.3], ['Space', 0.6], ['a', 1.3], ['Right', 1.1], ['Right', 1.1], ['Enter', 0]);
	await watchUntil(/✔ average/, 1);
	await play(['k', 0.3], ['k', 0.5], ['d', 4], ['Escape', 1]);
} finally {
	await app.close();
	fs.rmSync(home, {recursive: true});
}

fs.writeFileSync(path.join(import.meta.dirname, 'demo.gif'), encode());

async function film(seconds) {
	const end = Date.now() + (seconds * 1000);
	do {
		const capture = await app.screen('-e', '-N');
		if (capture !== frames.at(-1)?.capture) {
			frames.push({capture, time: Date.now()});
		}

		await setTimeout(100);
	} while (Date.now() < end);
}

async function watchUntil(pattern, linger) {
	const shown = app.shows(pattern);
	while (await Promise.race([shown, film(0)]) === undefined) {
		// The race films one frame at a time.
	}

	await film(linger);
}

async function play(...steps) {
	for (const [key, seconds] of steps) {
		await app.press(key);
		await film(seconds);
	}
}
/* eslint-enable no-await-in-loop */

// A pixel that has not changed is transparent, which keeps the file small.
function encode() {
	const gif = new gifenc.GIFEncoder();
	const pictures = frames.map(({capture}) => paint(capture, size));
	const palette = gifenc.quantize(pictures.at(-1).pixels, 127);
	const transparentIndex = palette.length;
	let shown;
	for (const [index, {pixels, width, height}] of pictures.entries()) {
		const [before, indexed] = [shown, gifenc.applyPalette(pixels, palette)];
		gif.writeFrame(indexed.map((colour, at) => colour === before?.[at] ? transparentIndex : colour), width, height, {
			palette: index === 0 ? [...palette, [0, 0, 0]] : undefined,
			delay: (frames[index + 1]?.time ?? (frames[index].time + 2000)) - frames[index].time,
			transparent: index > 0,
			transparentIndex,
			dispose: 1,
		});
		shown = indexed;
	}

	gif.finish();
	return gif.bytes();
}
