import path from 'node:path';

/** Directories that trainers put between a step's directory and its data. */
export const innerName = /^(?:actor|critic|ref|policy|weights|model|model_and_optim|huggingface|pytorch_model_fsdp(?:_\d+)?)$/;

export function stepFromName(name: string): number | undefined {
	// Accelerate's checkpoint_I counts saves, not steps.
	const digits = /(?<![a-z])(?:step|micro|iter)[-_=]?(\d+)/i.exec(name) ?? /(?<![a-z])checkpoint[-=]?(\d+)/i.exec(name);
	return digits && Number.isSafeInteger(Number(digits[1])) ? Number(digits[1]) : undefined;
}

/** The step in a directory's name, or in that of the step's directory around it. */
export function stepFromDirectory(directory: string): number | undefined {
	const name = path.basename(directory);
	return stepFromName(name) ?? (innerName.test(name) ? stepFromDirectory(path.dirname(directory)) : undefined);
}

export const stepFromFile = (file: string): number | undefined => stepFromName(path.basename(file)) ?? stepFromDirectory(path.dirname(file));
