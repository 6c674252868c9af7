// Compresses the generated tables in the bundle. To parse one as a template literal, V8 takes ten times its size.
import fs from 'node:fs/promises';
import zlib from 'node:zlib';

const options = {params: {[zlib.constants.BROTLI_PARAM_QUALITY]: 5}};

export const tablePlugin = {
	name: 'tables',
	setup(build) {
		build.onLoad({filter: /(?:table|layouts)-data\.ts$/}, async ({path}) => {
			const source = await fs.readFile(path, 'utf8');
			const text = /export const tableText = String\.raw`([^`]*)`;\n$/.exec(source)?.[1];
			if (text === undefined) {
				throw new Error(`${path} does not end in a table.`);
			}

			const compressed = zlib.brotliCompressSync(text, options).toString('base64');
			const contents = `import {brotliDecompressSync} from 'node:zlib';
				export const tableText = brotliDecompressSync(Buffer.from('${compressed}', 'base64')).toString();`;
			return {contents};
		});
	},
};
