import {useScreenState} from '../hooks/use-screen.js';
import {useServices} from '../hooks/use-services.js';
import {type Editor, type Line, editLine, lineOf, textOf, typedText} from '../line-editing.js';
import {completePath} from './complete-path.js';

/** One line of a form. Its value is kept in the store, under its label. */
export type Field = TextField | ChoiceField<unknown>;

type FieldBase = {
	label: string;
	/** Shown while it has the focus. */
	hint: string | undefined;
	/** What is wrong with its value, if anything. */
	problem?: string;
};

export type ChoiceField<Value> = FieldBase & {
	type: 'choice';
	value: Value;
	labels: string[];
	index: number;
	turn: (step: number) => void;
};

export type TextField = FieldBase & {
	type: 'text';
	value: string;
	line: Line;
	placeholder?: string;
	isPath: boolean;
	editor: Editor;
};

export type Choice<Value> = {label: string; value: Value; hint?: string};

/** One of a few values. Until the user chooses, it is the one at `initialIndex`. */
export function useChoiceField<Value>(
	label: string,
	choices: Array<Choice<Value>>,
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
type Edit = {line: Line; candidates?: string[]};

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
export const fieldsOf = (...fields: Array<Field | false>): Field[] => fields.filter(field => field !== false);

export const firstProblem = (fields: Field[]): string | undefined => fields.find(({problem}) => problem)?.problem;
