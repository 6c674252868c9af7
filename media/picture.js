// Turns what `tmux capture-pane -e` prints into pixels. It needs the font DejaVu Sans Mono.
import {Resvg} from '@resvg/resvg-js';

const cell = {width: 9, height: 18};
const margin = 12;
const theme = {background: '#16181d', text: '#d5d9e0'};
// By the number of their escape code.
const colours = {31: '#f0707a', 32: '#8fd18a', 33: '#e8c56f', 34: '#7aa2f7', 35: '#c49be8', 36: '#62c3d8'};
const attributes = {
	1: {bold: true},
	2: {dim: true},
	7: {inverse: true},
	22: {bold: false, dim: false},
	27: {inverse: false},
	39: {colour: undefined},
};
const shades = [...'░▒▓'];
// The column and row of each dot of a braille character, by its bit.
const brailleDots = [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2], [0, 3], [1, 3]];
const blocks = [...'▁▂▃▄▅▆▇█'];

export function paint(capture, {width, height}, zoom = 1) {
	const size = `width="${(width * cell.width) + (2 * margin)}" height="${(height * cell.height) + (2 * margin)}"`;
	const shapes = cellsOf(capture).map(each => shapeOf(each)).join('');
	const font = 'font-family="DejaVu Sans Mono" font-size="15"';
	const svg = `<svg xmlns="http://www.w3.org/2000/svg" ${size} ${font}>${shapes}</svg>`;
	return new Resvg(svg, {background: theme.background, fitTo: {mode: 'zoom', value: zoom}}).render();
}

function cellsOf(capture) {
	const cells = [];
	let [style, x, y] = [{}, margin, margin];
	// eslint-disable-next-line no-control-regex
	for (const [character, codes] of capture.matchAll(/\u001B\[([\d;]*)m|./gsu)) {
		if (codes !== undefined) {
			for (const code of codes.split(';').map(Number)) {
				style = code === 0 ? {} : {...style, ...(code in colours ? {colour: colours[code]} : attributes[code])};
			}
		} else if (character === '\n') {
			[x, y] = [margin, y + cell.height];
		} else {
			cells.push({
				character, x, y, ...style,
			});
			x += cell.width;
		}
	}

	return cells;
}

// Blocks and dots are drawn as shapes: the font's blocks would leave seams between the cells, and it has no braille.
function shapeOf({character, x, y, colour = theme.text, bold, dim, inverse}) {
	const opacity = dim ? 0.55 : 1;
	const fill = strength => `fill="${colour}" fill-opacity="${strength}"`;
	const box = (part, strength) => {
		const height = cell.height * part;
		const place = `x="${x}" y="${y + cell.height - height}" width="${cell.width}" height="${height}"`;
		return `<rect ${place} ${fill(strength)}/>`;
	};

	if (blocks.includes(character)) {
		return box((blocks.indexOf(character) + 1) / blocks.length, opacity);
	}

	if (shades.includes(character)) {
		return box(1, (shades.indexOf(character) + 1) / (shades.length + 1));
	}

	if (/[\u2800-\u28FF]/.test(character)) {
		const dots = brailleDots.filter((_, bit) => character.codePointAt(0) & (1 << bit));
		const centres = dots.map(([column, row]) => `cx="${x + 2.25 + (column * 4.5)}" cy="${y + 2.25 + (row * 4.5)}"`);
		return centres.map(centre => `<circle ${centre} r="${bold ? 1.8 : 1.4}" ${fill(opacity)}/>`).join('');
	}

	const ink = inverse ? `fill="${theme.background}"` : fill(opacity);
	const weight = `font-weight="${bold ? 'bold' : 'normal'}"`;
	const text = `<text x="${x}" y="${y + 14}" ${ink} ${weight}>&#${character.codePointAt(0)};</text>`;
	return (inverse ? box(1, 1) : '') + (character === ' ' ? '' : text);
}
