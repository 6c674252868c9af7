// Installs the `npm pack` tarball outside the checkout, and exports a real checkpoint with it.
import assert from 'node:assert/strict';
import {execFileSync} from 'node:child_process';
import {createHash} from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';

const root = path.join(import.meta.dirname, '..');
const fixture = path.join(import.meta.dirname, 'fixtures/dcp-fsdp2');
const expected = JSON.parse(fs.readFileSync(path.join(fixture, 'expected.json')));
const scratch = fs.mkdtempSync(path.join(os.tmpdir(), 'ckptop-package-'));
const run = (program, ...arguments_) => execFileSync(program, arguments_, {cwd: scratch, encoding: 'utf8'});

try {
	const tarball = run('npm', 'pack', '--silent', root).trim().split('\n').at(-1);
	run('npm', 'install', '--global', '--prefix', 'prefix', '--no-audit', '--no-fund', `./${tarball}`);
	run(path.join(scratch, 'prefix/bin/ckptop'), 'export', path.join(fixture, expected.path), 'model', '--config', path.join(fixture, expected.config));

	const weights = fs.readFileSync(path.join(scratch, 'model/model.safetensors'));
	assert.equal(createHash('sha256').update(weights).digest('hex'), expected.save_pretrained.sha256);
	console.log(`${tarball}, installed on its own, exports what save_pretrained writes.`);
} finally {
	fs.rmSync(scratch, {recursive: true, force: true});
}
