// `npm run record` plays the demo in a real tmux, and writes demo.gif, sweep.png and history.png.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import gifenc from 'gifenc';
import {Terminal} from '../test/helpers/tmux.js';
import {paint} from './picture.js';

const size = {width: 104, height: 28};
const home = fs.mkdtempSync(path.join(os.tmpdir(), 'ckptop-record-'));
const app = await Terminal.open({home, env: {}}, ['demo'], size);
const frames = [];

try {
	await step([], 3, /lr3e-4 .*▲/, 'eval_loss');
	await step(['o', 'g', 'j'], 1, /▸.■ lr3e-3/);
	savePicture('sweep.png');

	await step(['h'], 3.5, 'trouble from step');
	await step(['Right'], 3.5, 'LAYER', /STEP 100 +1000/, 'last good');
	savePicture('history.png');
	await step(['Right'], 3, 'before the trouble');

	await step(['Escape', 'j', 'Enter'], 3.5, '✖ non-finite', '✔ ok');
	await step(['c'], 2, 'loss of');
	await step(['[', '[', '+'], 2.5, 'zoomed');
	await step(['Escape', 'Escape', 'g', 'Enter'], 1.5, /checkpoint-1000 .*✔ ok/);
	await step(['e'], 3, 'model.safetensors');
	await step(['Enter'], 1.5, '✔ export');
	await step(['a'], 1.5, '33.3%', /\d+ tensors/);
	await step(['Right'], 1.5, '50.0%', /\d+ tensors/);
	await step(['Escape', 'd'], 3, 'tensors differ');
} finally {
	await app.close();
	fs.rmSync(home, {recursive: true});
}

fs.writeFileSync(path.join(import.meta.dirname, 'demo.gif'), encode());

/** Presses keys, and once the screen has all that is wanted, keeps it as a frame that lasts `seconds`. */
async function step(keys, seconds, ...wanted) {
	if (keys.length > 0) {
		await app.press(...keys);
	}

	await app.shows(...wanted);
	frames.push({capture: await app.screen('-e', '-N'), seconds});
}

function savePicture(name) {
	fs.writeFileSync(path.join(import.meta.dirname, name), paint(frames.at(-1).capture, size, 2).asPng());
}

// A pixel that has not changed is transparent, which keeps the file small.
function encode() {
	const gif = new gifenc.GIFEncoder();
	const pictures = frames.map(({capture}) => paint(capture, size));
	const allPixels = new Uint8Array(Buffer.concat(pictures.map(({pixels}) => pixels)));
	const palette = gifenc.quantize(allPixels, 255);
	const transparentIndex = palette.length;
	let shown;
	for (const [index, {pixels, width, height}] of pictures.entries()) {
		const [before, indexed] = [shown, gifenc.applyPalette(pixels, palette)];
		const changes = indexed.map((colour, at) => colour === before?.[at] ? transparentIndex : colour);
		gif.writeFrame(changes, width, height, {
			palette: index === 0 ? [...palette, [0, 0, 0]] : undefined,
			delay: frames[index].seconds * 1000,
			transparent: index > 0,
			transparentIndex,
			dispose: 1,
		});
		shown = indexed;
	}

	gif.finish();
	return gif.bytes();
}
