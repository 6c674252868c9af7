// A folder of source/ may import only from the folders after it in this list.
const layers = [
	'cli', 'ui', 'watch', 'api', 'runs', 'output', 'models', 'saves', 'formats', 'engine', 'storage', 'core',
];

const noInk = {regex: '^(ink|ink-table|@inkjs/ui|react)$', message: 'Only ui/ draws with Ink.'};
const noFilesystem = {
	regex: '^(node:)?fs(/promises)?$',
	message: 'Only storage/local, storage/host and the state directory use node:fs. Go through storage/.',
};

function restrictImports(files, layer, {mayUseFilesystem}) {
	const upward = layers.slice(0, layers.indexOf(layer)).map(above => ({
		regex: String.raw`^(\.\./)+${above}/`,
		message: `${layer}/ lies below ${above}/.`,
	}));
	const patterns = [...upward, layer !== 'ui' && noInk, !mayUseFilesystem && noFilesystem].filter(Boolean);
	return {files, rules: {'no-restricted-imports': ['error', {patterns}]}};
}

const layerRules = [
	restrictImports(['cli.tsx', 'source/*.ts'], layers[0], {mayUseFilesystem: false}),
	...layers.map(layer => restrictImports([`source/${layer}/**`], layer, {mayUseFilesystem: false})),
	restrictImports(['source/storage/{local,host}/**'], 'storage', {mayUseFilesystem: true}),
	restrictImports(['source/runs/ledger/**', 'source/runs/leases.ts'], 'runs', {mayUseFilesystem: true}),
];

const unsafeRules = ['argument', 'assignment', 'call', 'member-access', 'return']
	.map(use => `@typescript-eslint/no-unsafe-${use}`);

const config = [
	// AssemblyScript's decorators on functions are not TypeScript; asc checks the kernels.
	{ignores: ['build', 'dist', 'release', 'coverage', '.cache', 'kernels']},
	// These import the installed package, and test/package.js type-checks them against it.
	{files: ['test/consumers/*.mts'], rules: Object.fromEntries(unsafeRules.map(rule => [rule, 'off']))},
	{
		rules: {
			// The keys of the JSON that we read and print are snake_case, and dtypes are upper case.
			camelcase: ['error', {properties: 'never', ignoreDestructuring: true}],
			// Binary formats and floating-point bits are the subject here.
			'no-bitwise': 'off',
			'@stylistic/max-len': ['error', {code: 120, tabWidth: 4, ignoreUrls: true}],
			// The line length decides where a list of properties breaks, not their number.
			'@stylistic/object-curly-newline': ['error', {multiline: true, consistent: true}],
			// The v flag makes V8 compile these patterns more slowly, and none needs set notation.
			'require-unicode-regexp': 'off',
			// It is slow, and misses circles of types. test/layout.test.js finds them all.
			'import-x/no-cycle': 'off',
		},
	},
	{
		files: ['**/*.{ts,tsx}'],
		rules: {
			camelcase: 'off',
			'@typescript-eslint/naming-convention': 'off',
			// JSON results say null for an unknown value, as does Python's None in a pickle.
			'@typescript-eslint/no-restricted-types': 'off',
			// Pickles are narrowed by checks that the compiler cannot follow.
			'@typescript-eslint/no-unsafe-type-assertion': 'off',
		},
	},
	{
		files: ['test/**'],
		// A pattern in a test should read like the output that it matches.
		rules: {'unicorn/better-regex': 'off', 'no-regex-spaces': 'off'},
	},
	...layerRules,
];

export default config;
