// The user's own options for sbatch, which it reads with getopt: `--arr=1` means `--array=1`, and `-vQ` means `-v -Q`.

const ownsTheJob = 'ckptop decides what the jobs run and where their logs go';
const hidesTheId = 'ckptop needs sbatch to print the job\'s id at once';

const reservedOptions = [
	{long: '--array', short: 'a', reason: ownsTheJob},
	{long: '--chdir', short: 'D', reason: ownsTheJob},
	{long: '--output', short: 'o', reason: ownsTheJob},
	{long: '--error', short: 'e', reason: ownsTheJob},
	{long: '--wrap', reason: ownsTheJob},
	{long: '--wait', short: 'W', reason: hidesTheId},
	{long: '--quiet', short: 'Q', reason: hidesTheId},
	{long: '--test-only', reason: hidesTheId},
];

/** The first of `words` that would break the jobs, by its full name, and why. */
export function findReservedOption(words: string[]): {long: string; reason: string} | undefined {
	for (const word of words) {
		const longName = /^--[\w-]{2,}/.exec(word)?.[0];
		// The letters skipped here are the short options that take no value.
		const shortName = /^-[HOsv]*([a-zA-Z])/.exec(word)?.[1];
		const reserved = reservedOptions.find(({long, short}) =>
			longName === undefined ? short !== undefined && short === shortName : long.startsWith(longName));
		if (reserved) {
			return reserved;
		}
	}

	return undefined;
}

/** Slurm refuses two ways of asking for memory at once, so ckptop must leave its own out. */
export const asksForMemory = (words: string[]): boolean => words.some(word => /^--mem(?:-per-\w+)?(?:=|$)/.test(word));

/** The value of `--clusters`, if `words` have that option. */
export function clustersIn(words: string[]): string | undefined {
	const index = words.findLastIndex(word => /^(?:--clusters?(?:=|$)|-M)/.test(word));
	const attached = words[index]?.replace(/^(?:--clusters?=?|-M)/, '');
	return attached === '' ? words[index + 1] : attached;
}
