// An esbuild plugin that takes Node's own modules with `require`. An `import` of one reads all of its exports, also the
// lazy ones, and so loads sockets and Web Crypto into a command that needs neither.
import {createRequire, isBuiltin} from 'node:module';

const require = createRequire(import.meta.url);

export const builtinsPlugin = {
	name: 'builtins',
	setup(build) {
		build.onResolve({filter: /^[a-z][\w:/]*$/}, ({path, kind}) => isBuiltin(path) && kind === 'import-statement'
			? {path: path.replace(/^(?:node:)?/, 'node:'), namespace: 'builtin', sideEffects: false}
			: undefined);

		// The exports are marked as pure, so those that nothing imports are left out of the bundle.
		build.onLoad({filter: /^node:/, namespace: 'builtin'}, ({path}) => {
			const exports = Object.keys(require(path))
				.map(name => `const $${name} = /* @__PURE__ */ read('${name}'); export {$${name} as ${name}};`);
			const contents = `const builtin = require('${path}');
				const read = name => builtin[name];
				export default builtin;
				${exports.join('\n')}`;
			return {contents};
		});
	},
};
