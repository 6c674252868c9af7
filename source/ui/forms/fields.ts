import {compareNaturally} from '../../core/text.js';
import {entriesInAsync, statAsync} from '../../storage/async-files.js';
import {join} from '../../storage/location.js';
import {resolvePath} from '../../watch/jobs/option-values.js';
import {useScreenState, useServices} from '../context.js';
import {type Editor, type InputLine, editLine, lineOf, textOf, typedText} from '../input/line-editing.js';

/** One line of a form. Its value is kept in the store, under its label. */
export type FormField = TextField | ChoiceField<unknown>;

type FieldBase = {
	label: string;
	/** Shown while it has the focus. */
	hint: string | undefined;
	/** What is wrong with its value, if anything. */
	problem?: string;
};

type ChoiceField<Value> = FieldBase & {
	type: 'choice';
	value: Value;
	labels: string[];
	index: number;
	turn: (step: number) => void;
};

export type TextField = FieldBase & {
	type: 'text';
	value: string;
	line: InputLine;
	placeholder?: string;
	isPath: boolean;
	editor: Editor;
};

export type FieldChoice<Value> = {label: string; value: Value; hint?: string};

/** One of a few values. Until the user chooses, it is the one at `initialIndex`. */
export function useChoiceField<Value>(
	label: string,
	choices: Array<FieldChoice<Value>>,
	initialIndex = 0,
): ChoiceField<Value> {
	// By label, since the choices may change with other fields.
	const [chosen, setChosen] = useScreenState<string | undefined>(`choice ${label}`, undefined);
	const labels = choices.map(choice => choice.label);
	const index = chosen !== undefined && labels.includes(chosen) ? labels.indexOf(chosen) : initialIndex;
	const {value, hint} = choices[index]!;

	function turn(step: number): void {
		setChosen(labels[(index + step + labels.length) % labels.length]);
	}

	return {type: 'choice', label, hint, value, labels, index, turn};
}

type TextFieldOptions = {
	hint?: string;
	/** Its value until the user edits it. It may follow other fields. */
	suggestion?: string;
	placeholder?: string;
	/** A path completes with Tab. A suggested number is replaced by the first key typed. */
	kind?: 'path' | 'number';
	/** Says what is wrong with a value. */
	check?: (value: string) => string | undefined;
};

/** `candidates` are the directories that the last Tab found. */
type Edit = {line: InputLine; candidates?: string[]};

/** A line of text, with the editing keys of a shell. */
export function useTextField(label: string, options: TextFieldOptions): TextField {
	const {suggestion = '', placeholder, kind, check} = options;
	const {input} = useServices();
	const [edit, setEdit] = useScreenState<Edit | undefined>(`text ${label}`, undefined);
	const {line = lineOf(suggestion), candidates = []} = edit ?? {};
	const value = textOf(line);

	async function complete(): Promise<void> {
		// A listing may be slow, and what is typed meanwhile belongs after the completion.
		const release = input.hold();
		const completion = await completePath(line.before);
		if (release() && completion.candidates.length > 0) {
			setEdit({line: {before: completion.text, after: line.after}, candidates: completion.candidates});
		}
	}

	const editor: Editor = event => {
		if (kind === 'path' && event.type === 'key' && event.key === 'tab' && value !== '') {
			void complete();
			return true;
		}

		const replacesSuggestion = kind === 'number' && !edit && typedText(event) !== undefined;
		const edited = editLine(replacesSuggestion ? lineOf('') : line, event);
		if (edited) {
			setEdit({line: edited});
		}

		return edited !== undefined;
	};

	const hint = candidates.length > 1 ? candidates.join('  ') : options.hint;
	const problem = check?.(value);
	return {type: 'text', label, hint, problem, value, line, placeholder, isPath: kind === 'path', editor};
}

/** `false` lets a field be written as `condition && field`. */
export const fieldsOf = (...fields: Array<FormField | false>): FormField[] => fields.filter(field => field !== false);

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
