// Imports point down this list only.
const layers = ['commands', 'ui', 'run', 'requests', 'host', 'operations', 'formats', 'codecs', 'engine', 'checkpoint'];

const layerRules = layers.map((layer, index) => ({
	files: [`source/${layer}/**`],
	rules: {
		'no-restricted-imports': ['error', {
			patterns: [
				...layers.slice(0, index).map(above => ({regex: String.raw`^(\.\./)+${above}/`, message: `${layer}/ lies below ${above}/.`})),
				...(layer === 'ui' ? [] : [{regex: '^(ink|ink-table|react)$', message: 'Only ui/ draws with ink.'}]),
			],
		}],
	},
}));

const config = [
	// AssemblyScript's decorators on functions are not TypeScript; asc checks the kernels.
	{ignores: ['build', 'dist', '.cache', 'kernels']},
	{
		rules: {
			// The keys of the JSON that we read and print are snake_case, and dtypes are upper case.
			camelcase: ['error', {properties: 'never', ignoreDestructuring: true}],
			// Binary formats and floating-point bits are the subject here.
			'no-bitwise': 'off',
			// A message stays in one piece, so that it can be searched for.
			'@stylistic/max-len': ['error', {
				code: 200, ignoreComments: true, ignoreStrings: true, ignoreTemplateLiterals: true, ignoreRegExpLiterals: true,
			}],
			// The v flag makes V8 compile these patterns more slowly, and none needs set notation.
			'require-unicode-regexp': 'off',
		},
	},
	{
		files: ['**/*.{ts,tsx}'],
		rules: {
			camelcase: 'off',
			'@typescript-eslint/naming-convention': 'off',
			// JSON results say null for an unknown value, as does Python's None in a pickle.
			'@typescript-eslint/no-restricted-types': 'off',
			// Pickles, JSON and messages arrive untyped, and are narrowed by checks that the compiler cannot follow.
			'@typescript-eslint/no-unsafe-type-assertion': 'off',
		},
	},
	...layerRules,
];

export default config;
