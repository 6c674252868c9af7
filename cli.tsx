#!/usr/bin/env node
import process from 'node:process';
import zlib from 'node:zlib';
import packageJson from './package.json' with {type: 'json'};

// Node 21, 22.0 and 22.1 have no zlib.crc32, without which the program cannot even be imported.
if ('crc32' in zlib) {
	const {main} = await import('./source/cli/main.js');
	await main(process.argv.slice(2));
} else {
	console.error(`ckptop: Node.js ${process.versions.node} is not supported. It needs ${packageJson.engines.node}.`);
	process.exitCode = 1;
}
