import {createHash} from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import {makeTree} from './tree.js';

const fixtures = path.join(import.meta.dirname, '../fixtures');

/** What the real framework said of a fixture, with `source` as an absolute path. */
export function fixture(name) {
	const root = path.join(fixtures, name);
	const expected = JSON.parse(fs.readFileSync(path.join(root, 'expected.json'), 'utf8'));
	return {
		...expected, name, root, source: path.join(root, expected.path ?? ''),
	};
}

export function allFixtures() {
	const names = fs.readdirSync(fixtures).filter(name => fs.existsSync(path.join(fixtures, name, 'expected.json')));
	return names.map(name => fixture(name));
}

/** A private copy of a fixture, and `out`, a destination that does not exist yet in an empty directory. */
export function copyOfFixture(t, name) {
	const original = fixture(name);
	const home = makeTree(t, {'out/': ''});
	const root = path.join(home, 'in');
	fs.cpSync(original.root, root, {recursive: true});
	return {
		...original, home, root, source: path.join(root, original.path ?? ''), out: path.join(home, 'out', 'result'),
	};
}

export const sha256 = data => createHash('sha256').update(data).digest('hex');

/** The SHA-256 of every file below a directory, by relative path. */
export function snapshot(directory) {
	const isFile = name => fs.statSync(path.join(directory, name)).isFile();
	const names = fs.readdirSync(directory, {recursive: true}).filter(name => isFile(name)).toSorted();
	return Object.fromEntries(names.map(name => [name, sha256(fs.readFileSync(path.join(directory, name)))]));
}
