// Builds release/ckptop for x64 and release/ckptop-arm64: Node's official Linux binaries with dist/ embedded in them.
// It runs on Linux, after `npm run build`.
import {execFileSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {inject} from 'postject';

// Node 24 needs glibc 2.28. Node 26 also needs libatomic, which minimal systems lack.
const nodeVersion = '24.24.0';
const executables = {x64: 'release/ckptop', arm64: 'release/ckptop-arm64'};
// A marker in Node's binary, which is switched on to say that it carries a program.
const sentinelFuse = 'NODE_SEA_FUSE_fce680ab2cc467b6e072b8b5df1996b2';

process.chdir(path.join(import.meta.dirname, '../..'));
const workspace = path.resolve('.cache', `node-${nodeVersion}`);
fs.mkdirSync(workspace, {recursive: true});
fs.mkdirSync('release', {recursive: true});

const payload = makePayload();
for (const [architecture, executable] of Object.entries(executables)) {
	fs.rmSync(executable, {force: true});
	fs.copyFileSync(nodeFor(architecture), executable);
	// eslint-disable-next-line no-await-in-loop -- Each takes a gigabyte of memory.
	await inject(executable, 'NODE_SEA_BLOB', payload, {sentinelFuse});
	console.log(executable);
}

/** It holds no machine code, so one payload serves every architecture. */
function makePayload() {
	const config = {
		main: path.join(import.meta.dirname, 'main.cjs'),
		output: path.join(workspace, 'payload'),
		assets: Object.fromEntries(fs.readdirSync('dist').map(name => [name, path.join('dist', name)])),
		disableExperimentalSEAWarning: true,
	};
	const configFile = path.join(workspace, 'sea-config.json');
	fs.writeFileSync(configFile, JSON.stringify(config));
	execFileSync(nodeFor(process.arch), ['--experimental-sea-config', configFile], {stdio: 'pipe'});
	return fs.readFileSync(config.output);
}

function nodeFor(architecture) {
	const directory = path.join(workspace, architecture);
	const node = path.join(directory, 'package/bin/node');
	if (!fs.existsSync(node)) {
		fs.mkdirSync(directory, {recursive: true});
		const options = {cwd: directory, encoding: 'utf8'};
		const tarball = execFileSync('npm', ['pack', '--silent', `node-linux-${architecture}@${nodeVersion}`], options);
		execFileSync('tar', ['--extract', '--file', tarball.trim(), 'package/bin/node'], options);
	}

	return node;
}
