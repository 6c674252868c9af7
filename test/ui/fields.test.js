import {PassThrough} from 'node:stream';
import {setImmediate} from 'node:timers/promises';
import test from 'ava';
import {makeTree} from '../helpers/tree.js';
import {TextField} from '#source/ui/forms/text-field.js';
import {listenForKeys} from '#source/ui/terminal/keys.js';

function typed(start, keys, kind = 'path') {
	const field = new TextField({label: '', kind, suggest: () => start});
	for (const key of keys) {
		field.press(key);
	}

	return field;
}

test('a text field has the editing keys of a shell', t => {
	t.is(typed('/a/b/c/', ['ctrl+w']).value, '/a/b/');
	t.is(typed('abc', ['left', 'ctrl+u']).value, 'c');
	t.is(typed('abc', ['home', 'x', 'delete', 'end', 'backspace', 'y']).value, 'xby');
	t.is(typed('a😀c', ['left', 'backspace']).value, 'ac');
});

test('the first digit replaces a suggested number', t => {
	t.is(typed('2', ['1', '6'], 'number').value, '16');
});

test('Tab completes a path as far as the directories agree', t => {
	const home = makeTree(t, {'exports-a/': '', 'exports-b/': '', 'example.txt': ''});
	t.like(typed(`${home}/ex`, ['tab']), {value: `${home}/exports-`, hint: 'exports-a/  exports-b/'});
	t.is(typed(`${home}/ex`, ['tab', 'b', 'tab']).value, `${home}/exports-b/`);
	t.false(typed(`${home}/none`, []).press('tab'));
});

test('keys that arrive in one bunch are heard one by one', async t => {
	const input = new PassThrough();
	const keys = [];
	listenForKeys(input, key => keys.push(key));
	input.write('jjG \u001B[A\u001B[6~\r\u0015\u007F\u001B[3~\u001B[Z\u001Bq');
	await setImmediate();
	t.deepEqual(keys, ['j', 'j', 'G', ' ', 'up', 'pagedown', 'enter', 'ctrl+u', 'backspace', 'delete', 'shift+tab', 'escape', 'q']);
});
