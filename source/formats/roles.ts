// What each file of a save is for. Formats and trainers say this of their own files, and the inventory applies it.

export type FileRole
	= | 'weights'
		| 'optimizer'
		| 'scheduler'
		| 'rng'
		| 'dataloader'
	/** Anything else that the trainer needs: its step, its arguments, a loss scale, a tracker. */
		| 'trainer-state'
		| 'config'
		| 'tokenizer'
	/** Python that a config names in its `auto_map`, and what that imports. */
		| 'code'
	/** A further piece of the model, such as a module folder of sentence-transformers. */
		| 'module'
	/** A record of how ckptop made an output. */
		| 'receipt'
	/** A file of unknown purpose that ckptop copied into an output, and listed there. */
		| 'carried'
		| 'stranger';

/** Gives a role to each name that the pattern matches in whole. */
export type FileRule = [name: RegExp, role: FileRole];

export const roleBy = (rules: FileRule[], name: string): FileRole | undefined =>
	rules.find(([pattern]) => pattern.test(name))?.[1];

const trainingRoles = new Set<FileRole>(['optimizer', 'scheduler', 'rng', 'dataloader', 'trainer-state']);

/** Whether a file serves only to go on training. */
export const isTrainingState = (role: FileRole): boolean => trainingRoles.has(role);
