// Turns what `tmux capture-pane -e` prints into pixels. It needs the font DejaVu Sans Mono.
import {Resvg} from '@resvg/resvg-js';

const cell = {width: 9, height: 18};
const margin = 12;
const theme = {
	background: '#16181d', text: '#d5d9e0', 31: '#f0707a', 32: '#8fd18a', 33: '#e8c56f', 35: '#c49be8', 36: '#62c3d8',
};
const attributes = {
	1: {bold: true}, 2: {dim: true}, 7: {inverse: true}, 22: {bold: false, dim: false}, 27: {inverse: false}, 39: {colour: undefined},
};
const blocks = [...'▁▂▃▄▅▆▇█'];

export function paint(capture, {width, height}) {
	const size = `width="${(width * cell.width) + (2 * margin)}" height="${(height * cell.height) + (2 * margin)}"`;
	const shapes = cellsOf(capture).map(each => shapeOf(each)).join('');
	const svg = `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="DejaVu Sans Mono" font-size="15">${shapes}</svg>`;
	return new Resvg(svg, {background: theme.background}).render();
}

function cellsOf(capture) {
	const cells = [];
	let [style, x, y] = [{}, margin, margin];
	// eslint-disable-next-line no-control-regex
	for (const [character, codes] of capture.matchAll(/\u001B\[([\d;]*)m|./gsu)) {
		if (codes !== undefined) {
			for (const code of codes.split(';').map(Number)) {
				style = code === 0 ? {} : {...style, ...(code in theme ? {colour: theme[code]} : attributes[code])};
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

// Blocks are drawn as rectangles, since the font's would leave seams between the cells.
function shapeOf({character, x, y, colour = theme.text, bold, dim, inverse}) {
	const opacity = dim ? 0.5 : 1;
	const box = (part, strength) => `<rect x="${x}" y="${y + (cell.height * (1 - part))}" width="${cell.width}" height="${cell.height * part}" fill="${colour}" fill-opacity="${strength}"/>`;
	if (blocks.includes(character)) {
		return box((blocks.indexOf(character) + 1) / blocks.length, opacity);
	}

	const ink = `fill="${inverse ? theme.background : colour}" fill-opacity="${opacity}" font-weight="${bold ? 'bold' : 'normal'}"`;
	return (inverse ? box(1, 1) : '') + (character === ' ' ? '' : `<text x="${x}" y="${y + 14}" ${ink}>&#${character.codePointAt(0)};</text>`);
}
