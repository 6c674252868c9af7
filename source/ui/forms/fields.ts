import {resolvePath} from '../../api/define/types.js';
import {compareNaturally} from '../../core/text.js';
import {entriesInAsync, statAsync} from '../../storage/async-files.js';
import {join} from '../../storage/location.js';
import {useScreenState} from '../context.js';
import {type Editor, type InputLine, editLine, lineOf, lineText, typedText} from '../input/line-editing.js';
import type {InputQueue} from '../input/queue.js';

/** One line of a form. */
export type FormField = ChoiceField | TextField;

type FieldBase = {
	/** The name of its option. */
	name: string;
	label: string;
	/** Shown while it has the focus. */
	hint?: string;
	/** What is wrong with its value, if anything. */
	problem?: string;
};

type ChoiceField = FieldBase & {type: 'choice'; labels: string[]; index: number; turn: (step: number) => void};
type TextField = FieldBase & {type: 'text'; line: InputLine; placeholder?: string; isPath: boolean; editor: Editor};

/** A field's text, or the label of its choice. `candidates` are the directories that the last Tab found. */
export type FieldEntry = {line: InputLine; candidates?: string[]};

/** What a field holds, and how to change that. */
type Slot = {entry: FieldEntry; setEntry: (entry: FieldEntry) => void};

/** `choices` has the hint for each label, if that has one of its own. */
export function choiceField(base: FieldBase, choices: Map<string, string | undefined>, slot: Slot): FormField {
	const labels = [...choices.keys()];
	const index = Math.max(0, labels.indexOf(lineText(slot.entry.line)));

	function turn(step: number): void {
		slot.setEntry({line: lineOf(labels.at((index + step) % labels.length)!)});
	}

	return {...base, type: 'choice', hint: choices.get(labels[index]!) ?? base.hint, labels, index, turn};
}

/** A choice that is not one of the command's options. Returns the field and the chosen label. */
export function useChoiceField<Label extends string>(label: string, hints: Record<Label, string>): [FormField, Label] {
	const choices = new Map<string, string>(Object.entries(hints));
	const [entry, setEntry] = useScreenState<FieldEntry>(label, {line: lineOf([...choices.keys()][0]!)});
	return [choiceField({name: label, label}, choices, {entry, setEntry}), lineText(entry.line) as Label];
}

type TextOptions = {
	placeholder?: string;
	/** It completes with Tab. */
	isPath: boolean;
	/** The first key that is typed replaces the text, as for a suggested number. */
	isSelected: boolean;
};

/** A line of text, with the editing keys of a shell. */
export function textField(base: FieldBase & TextOptions, {entry, setEntry}: Slot, input: InputQueue): FormField {
	const {line, candidates = []} = entry;

	async function complete(): Promise<void> {
		// A listing may be slow, and what is typed meanwhile belongs after the completion.
		const release = input.hold();
		const completion = await completePath(line.before);
		if (release() && completion.candidates.length > 0) {
			setEntry({line: {before: completion.text, after: line.after}, candidates: completion.candidates});
		}
	}

	const editor: Editor = event => {
		if (base.isPath && event.type === 'key' && event.key === 'tab' && lineText(line) !== '') {
			void complete();
			return true;
		}

		const edited = editLine(base.isSelected && typedText(event) !== undefined ? lineOf('') : line, event);
		if (edited) {
			setEntry({line: edited});
		}

		return edited !== undefined;
	};

	return {...base, type: 'text', hint: candidates.length > 1 ? candidates.join('  ') : base.hint, line, editor};
}

export const firstProblem = (fields: FormField[]): string | undefined => fields.find(({problem}) => problem)?.problem;

/** Extends a path as far as the directories that match it agree, as a shell does. */
async function completePath(text: string): Promise<{text: string; candidates: string[]}> {
	const parent = text.slice(0, text.lastIndexOf('/') + 1);
	// A directory that cannot be listed has nothing to offer.
	const candidates = await directoriesIn(parent, text.slice(parent.length)).catch(() => []);
	return {text: candidates.length === 0 ? text : parent + commonStart(candidates), candidates};
}

async function directoriesIn(parent: string, start: string): Promise<string[]> {
	const directory = resolvePath(parent);
	const entries = await entriesInAsync(directory);
	const matches = entries.filter(({name}) => name.startsWith(start) && (start !== '' || !name.startsWith('.')));
	const names = await Promise.all(matches.map(async ({name, kind}) => {
		const target = kind === 'link' ? await statAsync(join(directory, name), {followsLinks: true}) : {kind};
		return target?.kind === 'directory' ? `${name}/` : undefined;
	}));
	return names.filter(name => name !== undefined).toSorted(compareNaturally);
}

function commonStart([first = '', ...others]: string[]): string {
	let common = '';
	for (const character of first) {
		const longer = common + character;
		if (!others.every(other => other.startsWith(longer))) {
			break;
		}

		common = longer;
	}

	return common;
}
