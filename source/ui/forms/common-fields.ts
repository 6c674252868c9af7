import path from 'node:path';
import {messageOf} from '../../checkpoint/errors.js';
import {isWithin, realPathOf} from '../../storage/paths.js';
import {hasSlurm} from '../../cluster/slurm/client.js';
import {resolvePath} from '../../jobs/option-values.js';
import {exportsDirectory} from '../../runs/root.js';
import type {Session} from '../session.js';
import {ChoiceField} from './choice-field.js';
import type {Field} from './field.js';
import {TextField} from './text-field.js';

/** The fields that say where a job writes, and where it runs. */
export class Output {
	readonly path: TextField;
	private readonly overwrite = new ChoiceField('If it exists', [
		{label: 'refuse', value: false},
		{label: 'overwrite', value: true, hint: 'The old one is replaced only once the new one is complete.'},
	]);

	private readonly place = hasSlurm()
		? new ChoiceField('Run', [{label: 'here', value: false}, {label: 'run on Slurm', value: true, hint: 'Submits a job array with sbatch, and follows it.'}])
		: undefined;

	/** `name` is what to call the output in the exports directory. */
	constructor({snapshot: {root}, options}: Session, name: () => string) {
		this.path = new TextField({
			label: 'Destination',
			kind: 'path',
			suggest: () => path.join(options.exportsDir ?? exportsDirectory(root), name()),
			check: text => text.trim() === '' ? 'Give a destination.' : whyNotThere(resolvePath(text), root),
		});
	}

	/** Those that follow the job's own fields. */
	get lastFields(): Field[] {
		return [this.overwrite, ...(this.place ? [this.place] : [])];
	}

	get request(): {destination: string; overwrite: boolean; slurm: boolean} {
		return {destination: resolvePath(this.path.value), overwrite: this.overwrite.value, slurm: this.place?.value ?? false};
	}
}

/** The fields that say how an export or an average is laid out. */
export class Layout {
	private readonly raw = new ChoiceField('Names', [
		{label: 'transformers', value: false, hint: 'As save_pretrained writes them: a tied head is dropped, fused experts are split.'},
		{label: 'raw', value: true, hint: 'Every weight under its own name.'},
	]);

	private readonly config = new TextField({
		label: 'Config from', kind: 'path', placeholder: 'the checkpoint', hint: 'A directory that holds config.json and the tokenizer.',
	});

	get fields(): Field[] {
		return [this.raw, this.config];
	}

	get request(): {raw: boolean; config: string | undefined} {
		return {raw: this.raw.value, config: this.config.value === '' ? undefined : resolvePath(this.config.value)};
	}
}

function whyNotThere(destination: string, root: string): string | undefined {
	try {
		return isWithin(realPathOf(destination), realPathOf(root)) ? 'That is in the watched directory, where the trainer could count it or delete it.' : undefined;
	} catch (error) {
		return messageOf(error);
	}
}
