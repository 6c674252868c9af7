// Compresses the generated tables in the bundle, in blocks, so that a job unpacks only the lines near those it needs.
// To parse a whole table as a template literal, V8 takes ten times its size.
import fs from 'node:fs/promises';
import zlib from 'node:zlib';

const linesInBlock = 100;

export const tablePlugin = {
	name: 'tables',
	setup(build) {
		build.onLoad({filter: /(?:table|layouts)-data\.ts$/}, async ({path}) => {
			const text = /String\.raw`\n([^`]*)\n`;\n/.exec(await fs.readFile(path, 'utf8'))?.[1];
			if (text === undefined) {
				throw new Error(`${path} holds no table.`);
			}

			const contents = `import {inflateRawSync} from 'node:zlib';
				export default ${JSON.stringify(blocksOf(text.split('\n').toSorted()))}.map(([firstLabel, packed]) =>
					({firstLabel, text: () => inflateRawSync(Buffer.from(packed, 'base64')).toString()}));`;
			return {contents};
		});
	},
};

function blocksOf(lines) {
	return Array.from({length: Math.ceil(lines.length / linesInBlock)}, (_, index) => {
		const text = `\n${lines.slice(index * linesInBlock, (index + 1) * linesInBlock).join('\n')}\n`;
		return [/^\n\S+ \S+ /.exec(text)[0], zlib.deflateRawSync(text).toString('base64')];
	});
}
