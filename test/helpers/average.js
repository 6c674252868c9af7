/** The command line of an average that needs only one checkpoint. */
export const averageWithItself = (source, out) =>
	['average', '--checkpoints', source, source, '--allow', 'duplicate-input', '--output', out];
