import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';

/** A temporary directory, removed after the test. `files` is {name: content}; a name that ends in / is a directory. */
export function makeTree(t, files = {}) {
	const root = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'ckptop-test-')));
	t.teardown(() => fs.rmSync(root, {recursive: true, force: true, maxRetries: 5}));
	writeTree(root, files);
	return root;
}

export function writeTree(root, files) {
	for (const [name, content] of Object.entries(files)) {
		const file = path.join(root, name);
		fs.mkdirSync(name.endsWith('/') ? file : path.dirname(file), {recursive: true});
		if (!name.endsWith('/')) {
			fs.writeFileSync(file, content);
		}
	}
}
