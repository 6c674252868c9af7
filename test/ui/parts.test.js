// The parts of the app that need no React: input, editing, and the arithmetic of the layout.
import {Writable} from 'node:stream';
import {setImmediate} from 'node:timers/promises';
import {stripVTControlCharacters} from 'node:util';
import {styledCharsFromTokens, styledCharsToString, tokenize} from '@alcalzone/ansi-tokenize';
import ansiEscapes from 'ansi-escapes';
import test from 'ava';
import {build} from 'esbuild';
import fc from 'fast-check';
import stringWidth from 'string-width';
import {inkPlugin} from '../../scripts/ink-plugin.js';
import * as runtime from '../../scripts/ink-runtime.js';
import {makeTree} from '../helpers/tree.js';
import {until} from '../helpers/watcher.js';
import {sparkline} from '#source/core/text.js';
import {footerHints} from '#source/ui/input/keymap.js';
import {fitColumns, keepEnds} from '#source/ui/layout/columns.js';
import {plotCurves} from '#source/ui/layout/plot.js';
import {layerOf, shortenRunNames, shortenTensorNames} from '#source/ui/layout/names.js';
import {editLine, lineOf, lineText} from '#source/ui/input/line-editing.js';
import {FrameStream, toAscii} from '#source/ui/terminal/output.js';
import {createInputParser} from '#source/ui/input/parse.js';

const keys = (...names) => names.map(key => ({type: 'key', key}));

function parsed(...chunks) {
	const events = [];
	const parse = createInputParser(event => events.push(event));
	for (const chunk of chunks) {
		parse(chunk);
	}

	return events;
}

function edited(text, ...names) {
	let line = lineOf(text);
	for (const event of keys(...names)) {
		line = editLine(line, event);
	}

	return lineText(line);
}

test('keys that arrive in one chunk are heard one by one', t => {
	t.deepEqual(
		parsed('jjG \u001B[A\u001B[6~\r\u0015\u007F\u001B[3~\u001B[Z\u001Bq\u001BOB😀'),
		keys(...'jjG ', ...'up pagedown enter ctrl+u backspace delete shift+tab escape q down 😀'.split(' ')),
	);
});

test('a paste and the mouse never become keys, wherever the input is cut', t => {
	const input = 'a\u001B[200~xy\r\u001B[A\u001B[201~\u001B[<65;3;4M\u001B[<0;3;4M\u001B[<0;3;4m\u001B[M xyb';
	const expected = [
		...keys('a'),
		{type: 'paste', text: 'xy\r\u001B[A'},
		{type: 'wheel', direction: 1},
		{type: 'click', position: {x: 2, y: 3}},
		...keys('b'),
	];
	for (let cut = 0; cut < input.length; cut++) {
		t.deepEqual(parsed(input.slice(0, cut), input.slice(cut)), expected);
	}
});

test('an escape that nothing follows is the Escape key', async t => {
	const events = parsed('\u001B');
	t.deepEqual(events, []);
	await until(() => events.length > 0);
	t.deepEqual(events, keys('escape'));
});

test('only the lines that changed are sent to the terminal', async t => {
	let sent = '';
	const output = new FrameStream(new Writable({
		write(chunk, _encoding, done) {
			sent += chunk;
			done();
		},
	}));
	const draw = async frame => {
		sent = '';
		output.write(ansiEscapes.clearTerminal + frame);
		await setImmediate();
		return stripVTControlCharacters(sent);
	};

	output.repaint();
	t.is(await draw('one\ntwo\nthree'), 'onetwothree');
	t.is(await draw('one\n2\nthree'), '2');
	t.true(sent.startsWith('\u001B[2;1H'));
	output.stopPainting();
	t.is(await draw('late'), '');
});

test('the ASCII stand-in of a text is as wide as the text', t => {
	const text = fc.string({unit: fc.constantFrom('a', ' ', '漢', 'é', '✔', '─', '⠑', '★', '░'), maxLength: 40});
	fc.assert(fc.property(text, each => {
		t.regex(toAscii(each), new RegExp(`^[ -~]{${stringWidth(each)}}$`));
	}), {seed: 1, numRuns: 50});
});

test('the bundle\'s quick stand-ins measure and draw a line as Ink\'s own functions do', t => {
	const codes = [1, 2, 22, 7, 27, 31, 39].map(code => `\u001B[${code}m`);
	const unit = fc.constantFrom(...'a 漢Δ✔★─█░▸◾⠑', 'e\u0301', '✔\uFE0F', ...codes);
	fc.assert(fc.property(fc.string({unit, maxLength: 12}), line => {
		t.is(runtime.default(line), stringWidth(line));
		const expected = styledCharsToString(styledCharsFromTokens(tokenize(line)));
		t.is(runtime.styledCharsToString(runtime.styledCharsOf(line)), expected);
	}), {seed: 1, numRuns: 300});
});

test('the build fails if a file of Ink that is patched has changed, or is gone', async t => {
	const home = makeTree(t, {'node_modules/ink/build/ink.js': '', 'node_modules/ink/build/renamed.js': ''});
	const options = {write: false, logLevel: 'silent', plugins: [inkPlugin]};
	const bundle = async name => build({...options, entryPoints: [`${home}/node_modules/ink/build/${name}`]});
	await t.throwsAsync(bundle('ink.js'), {message: /no longer has exactly one "import isInCi/});
	await t.throwsAsync(bundle('renamed.js'), {message: /no longer has measure-text\.js/});
});

test('a text field has the editing keys of a shell', t => {
	t.is(edited('/a/b/c/', 'ctrl+w'), '/a/b/');
	t.is(edited('abc', 'left', 'ctrl+u'), 'c');
	t.is(edited('abc', 'ctrl+a', 'right', 'ctrl+k'), 'a');
	t.is(edited('abc', 'home', 'x', 'delete', 'end', 'backspace', 'y'), 'xby');
	t.is(edited('a😀c', 'left', 'backspace'), 'ac');
});

test('columns are dropped by priority, and a name keeps its end', t => {
	const columns = [
		{title: 'NAME', text: name => name, minWidth: 8, shorten: keepEnds},
		...[2, 1].map(dropOrder => ({title: `D${dropOrder}`, text: () => String(dropOrder), width: 4, dropOrder})),
	];
	const at = width => fitColumns(columns, ['global_step_100'], width).map(({texts}) => texts[0]).join(' ');
	const expected = ['global_step_100 2 1', '…tep_100 2 1', '…_step_100 1', '…_step_100'];
	t.deepEqual([27, 20, 16, 10].map(width => at(width)), expected);
});

test('tensor names lose what says least first', t => {
	const at = width => shortenTensorNames(['model.layers.12.self_attn.q_proj.weight'], width)[0];
	t.deepEqual([39, 36, 30, 20].map(width => at(width)), [
		'model.layers.12.self_attn.q_proj.weight',
		'…layers.12.self_attn.q_proj.weight',
		'…layers.12.self_attn.q_proj',
		'…la….12.self….q_proj',
	]);
});

test('run names lose their shared ends, then their shared middles, and stay distinct', t => {
	const names = ['llama_lr_0.1_cosine_seed_1_final', 'llama_lr_0.3_cosine_seed_2_final'];
	const expected = [names[0], '…lr_0.1_cosine_seed_1…', '…lr_0.1…seed_1…'];
	t.deepEqual([40, 24, 16].map(width => shortenRunNames(names, width)[0]), expected);
	t.deepEqual(shortenRunNames([], 12), []);
	t.deepEqual(shortenRunNames(['a-big-model', 'a-big-model-long'], 12), ['…model', '…model-long']);
	t.deepEqual(shortenRunNames(['20300101120000', '20310101120000'], 8), ['2030…000', '2031…000']);
});

test('a tensor\'s layer ends at the first number in its name', t => {
	const names = ['model.layers.3.experts.7.w1', '0.weight', 'conv1.weight'];
	t.deepEqual(names.map(name => layerOf(name)), ['model.layers.3', '0', 'conv1.weight']);
});

test('a squeezed sparkline keeps a single spike', t => {
	t.is(sparkline(Array.from({length: 400}, (_, index) => Number(index === 250)), 4), '▁▁█▁');
});

test('a chart joins its points with dots, and has the highest value at the top', t => {
	const ranges = {x: {least: 0, most: 1}, y: {least: 0, most: 1}};
	const lines = plotCurves([[[0, 1], [1, 0]]], ranges, {width: 4, height: 2});
	t.deepEqual(lines.map(line => line.map(({text}) => text).join('')), ['⠑⢄  ', '  ⠑⢄']);
});

test('a narrow footer drops its last hints and keeps the essential ones', t => {
	const hints = ['export', 'reshard', 'average', 'quit'];
	const bindings = hints.map(hint => ({keys: [hint[0]], hint, isEssential: hint === 'quit'}));
	const shown = footerHints(bindings, 30).map(({label, hint}) => `${label} ${hint}`);
	t.deepEqual(shown, ['e export', 'r reshard', 'q quit']);
});
