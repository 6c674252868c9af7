import {stripVTControlCharacters} from 'node:util';
import test from 'ava';
import fc from 'fast-check';
import stringWidth from 'string-width';
import {chart, sparkline} from '#source/ui/draw/charts.js';
import {layOut} from '#source/ui/draw/columns.js';
import {panel} from '#source/ui/draw/panel.js';
import {drawFooter} from '#source/ui/keymap.js';
import {toAscii} from '#source/ui/terminal/ascii.js';

const text = fc.string({unit: fc.constantFrom('a', ' ', '漢', 'é', '✔', '─'), maxLength: 120});

test('every line of a panel is exactly as wide as the panel, also in ASCII', t => {
	fc.assert(fc.property(fc.array(text, {minLength: 5, maxLength: 9}), fc.integer({min: 20, max: 100}), ([title, corner, ...lines], width) => {
		const drawn = panel({title, corner}, lines, {width, height: 6});
		t.deepEqual([...drawn, ...drawn.map(line => toAscii(line))].map(line => stringWidth(line)), Array.from({length: 12}, () => width));
	}), {seed: 1, numRuns: 50});
});

test('columns are dropped by priority, and a name keeps its end', t => {
	const columns = [
		{
			title: 'NAME', cell: name => name, least: 8, cut: 'start',
		},
		...[2, 1].map(dropOrder => ({
			title: `D${dropOrder}`, cell: () => dropOrder.toString(), width: 4, dropOrder,
		})),
	];
	const at = width => layOut(columns, ['global_step_100'], width).line('global_step_100');
	t.deepEqual([at(27), at(20), at(16), at(10)], ['global_step_100     2     1', '…tep_100     2     1', '…_step_100     1', '…_step_100']);
});

test('a squeezed sparkline keeps a single spike', t => {
	t.is(sparkline(Array.from({length: 400}, (_, index) => Number(index === 250)), 4), '▁▁█▁');
});

test('a chart stacks its lines from the bottom up', t => {
	t.deepEqual(chart([15, 8, 0], {width: 3, height: 2}), ['█▁ ', '██▁']);
});

test('a narrow footer drops its last hints and keeps the essential ones', t => {
	const bindings = ['export', 'reshard', 'average', 'quit'].map(hint => ({keys: [hint[0]], hint, isEssential: hint === 'quit'}));
	t.is(stripVTControlCharacters(drawFooter(bindings, 30)), 'e export  r reshard  q quit');
});
