import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {fixturePath} from '../../helpers/formats.js';
import {makeTree} from '../../helpers/tree.js';
import {unlessDamaged} from '#source/core/errors.js';
import {layOutSafetensors} from '#source/formats/codecs/safetensors.js';
import {openCheckpoint, requireConvertible} from '#source/saves/open.js';

function fileWithHeader(t, text) {
	const header = Buffer.from(text);
	const length = Buffer.alloc(8);
	length.writeUInt32LE(header.length);
	const contents = Buffer.concat([length, header, Buffer.from('abc')]);
	return path.join(makeTree(t, {'w.safetensors': contents}), 'w.safetensors');
}

test('a header is accepted exactly if the safetensors library accepts it', t => {
	const expected = JSON.parse(fs.readFileSync(fixturePath('safetensors-headers/accepted.json'), 'utf8'));
	const isAccepted = text => unlessDamaged(() => openCheckpoint(fileWithHeader(t, text)))?.problems.length === 0;
	t.deepEqual(Object.fromEntries(Object.keys(expected).map(text => [text, isAccepted(text)])), expected);
});

test('a dtype that torch lacks is refused by name, and not as damage', t => {
	const checkpoint = openCheckpoint(fileWithHeader(t, '{"w":{"dtype":"F6_E2M3","shape":[4],"data_offsets":[0,3]}}'));
	t.throws(() => requireConvertible(checkpoint), {code: 'unsupported-layout', message: /6-bit floats.*\(w\)/});
});

test('a name that the library would reject is not written', t => {
	for (const name of ['__metadata__', '\uD800']) {
		t.throws(() => layOutSafetensors([{name, dtype: 'U8', shape: [1]}]), {code: 'unsupported-tensor'});
	}
});
