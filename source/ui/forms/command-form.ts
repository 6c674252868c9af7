// Derives a form from a command's definition: a field for each option, the values, and the dry run of its job.
import {type CommandValues, withFlags} from '../../api/define/command-line.js';
import {type Command, type OptionDefinition, generalOptions} from '../../api/define/command.js';
import {types} from '../../api/define/types.js';
import {guardOptions, readOptions} from '../../api/shared/options.js';
import {messageOf} from '../../core/errors.js';
import {mentionedOptions, rewordMentions} from '../../core/mentions.js';
import {useScreenState, useServices} from '../context.js';
import {lineOf, lineText} from '../input/line-editing.js';
import {type FieldEntry, type FormField, choiceField, textField, useChoiceField} from './fields.js';
import {type FormJob, type Preview, usePreview} from './preview.js';

/** What a form knows of an option beyond its definition. An option needs none to get a field. */
export type FieldSettings = {
	/** By default, an option under a heading of the help is among "More options". With `none` it is left out. */
	place?: 'main' | 'more' | 'none';
	/** Its value until the user edits it. */
	suggestion?: string;
	/** What it means to leave the option out: the label of that choice, or the placeholder of a text. */
	unset?: string;
	/** These replace the definition's choices, or make a choice of a text. Each may have a hint. */
	choices?: Map<string, string | undefined>;
	/** Throws if the text is wrong, although the option's type accepts it. */
	check?: (text: string) => unknown;
};

/** Its order is that of the fields. The options that it does not name come last. */
export type FormSettings<Definition extends Command> = {[Name in keyof Definition['options']]?: FieldSettings};

type Edits<Definition extends Command> = {[Name in keyof Definition['options']]?: string};

type FormSpec<Definition extends Command> = {
	/** The options that the form's context decides. They get no field. */
	fixed: CommandValues<Definition>;
	/** Fields that start as if the user had entered these. */
	initial?: Edits<Definition>;
	/** It is given the text of each field that the user has edited. A switch reads `yes` or `no`. */
	settings: (edited: Edits<Definition>) => FormSettings<Definition>;
	/** Called only while every field is valid. The first job is the one that is previewed. */
	jobs: (values: CommandValues<Definition>) => FormJob[];
};

type CommandForm<Definition extends Command> = {
	fields: FormField[];
	values: CommandValues<Definition>;
	jobs: FormJob[];
	preview: Preview;
};

/** An option, with what its field holds. */
type OptionState = FieldSettings & {name: string; option: OptionDefinition; text: string; value?: string | boolean};

// A job inherits the resource options from the app, and the app follows every job to its end.
const inherited = Object.keys({...generalOptions, ...readOptions, ...guardOptions});
const fieldless = new Set([...inherited, 'dryRun', 'detach', 'savePlan']);

const moreHint = 'The rest of the command\'s options.';

export function useCommandForm<Definition extends Command>(
	command: Definition,
	spec: FormSpec<Definition>,
): CommandForm<Definition> {
	const {input} = useServices();
	const [entries, setEntries] = useScreenState<Record<string, FieldEntry>>('entries', {});
	const [moreField, more] = useChoiceField('More options', {hide: moreHint, show: moreHint});

	const texts = Object.entries(entries).map(([name, {line}]) => [name, lineText(line)] as const);
	const merged = {...spec.initial, ...Object.fromEntries(texts)};
	const edited = merged as Edits<Definition>;
	const own: Record<string, FieldSettings | undefined> = spec.settings(edited);
	const order = Object.keys(own);
	const rankOf = (name: string): number => name in own ? order.indexOf(name) : order.length;
	const all = Object.entries(command.options)
		.filter(([name]) => !fieldless.has(name) && !(name in spec.fixed))
		.toSorted(([a], [b]) => rankOf(a) - rankOf(b))
		.map(([name, option]) => stateOf(name, option, own[name] ?? {}, edited[name]));
	const states = applicable(all.filter(({place}) => place !== 'none'), spec.fixed);
	const values = {...Object.fromEntries(states.map(({name, value}) => [name, value])), ...spec.fixed};
	const jobs = states.some(state => problemOf(state) !== undefined) ? [] : spec.jobs(values);
	const preview = usePreview(jobs[0], message => withLabels(message, all));

	function fieldOf(state: OptionState): FormField {
		const {name, option, text, choices, unset} = state;
		const help = withLabels(option.default === true ? `"no": ${option.help}` : option.help, all);
		const base = {name, label: labelOf(state), hint: `${capitalise(help)}.`, problem: problemOf(state)};
		const slot = {
			entry: entries[name] ?? {line: lineOf(text)},
			setEntry(entry: FieldEntry) {
				setEntries({...entries, [name]: entry});
			},
		};
		const isPath = option.type.kind === 'path';
		return choices
			? choiceField(base, choices, slot)
			: textField({...base, placeholder: unset, isPath, isSelected: !isPath && !(name in entries)}, slot, input);
	}

	// A refusal may ask for an option, and one that has been edited must stay in view.
	const wanted = new Set([...mentionedOptions(preview.lastRefusal ?? ''), ...Object.keys(entries)]);
	const main = states.filter(({name, place}) => place === 'main' || (more === 'hide' && wanted.has(name)));
	const others = more === 'show' ? states.filter(state => !main.includes(state)) : [];
	const fields = [...main.map(each => fieldOf(each)), moreField, ...others.map(each => fieldOf(each))];
	return {fields, values, jobs, preview};
}

const usualPlaceOf = ({group}: OptionDefinition): 'main' | 'more' => group === undefined ? 'main' : 'more';

function stateOf(name: string, option: OptionDefinition, own: FieldSettings, edited: string | undefined): OptionState {
	const {kind, choices: listed} = option.type;
	const place = own.place ?? usualPlaceOf(option);
	if (kind === 'switch') {
		const unset = option.default === true ? 'yes' : 'no';
		const text = edited ?? unset;
		const choices = new Map([['no', undefined], ['yes', undefined]]);
		return {...own, name, option, place, choices, text, value: text === unset ? undefined : text === 'yes'};
	}

	const given = own.choices ?? (listed && new Map(listed.map(choice => [choice, undefined])));
	// A choice that is neither suggested nor required starts at one that leaves the option out.
	const canBeUnset = own.suggestion === undefined && !option.isRequired;
	const unset = own.unset ?? String(option.default ?? (given ? 'default' : ''));
	const choices = given && canBeUnset ? new Map([[unset, undefined], ...given]) : given;
	const text = edited ?? own.suggestion ?? (choices ? [...choices.keys()][0]! : '');
	const isUnset = choices ? canBeUnset && text === unset : text.trim() === '';
	return {...own, name, option, place, choices, unset, text, value: isUnset ? undefined : text};
}

/** Leaves out the options that need one which is not set, and those that conflict with one which is. */
function applicable(states: OptionState[], fixed: Record<string, unknown>): OptionState[] {
	const given = states.filter(({value}) => value !== undefined);
	const isGiven = (name: string): boolean => fixed[name] !== undefined || given.some(state => state.name === name);
	return states.filter(({name, value, option: {needs, conflicts = []}}) => {
		const hasRival = conflicts.some(rival => isGiven(rival))
			|| given.some(({option}) => option.conflicts?.includes(name));
		return (needs?.some(owner => isGiven(owner)) ?? true) && (value !== undefined || !hasRival);
	});
}

function problemOf(state: OptionState): string | undefined {
	const {option: {type, isRequired}, value, text, check} = state;
	try {
		if (typeof value === 'string') {
			// A model's own type would look at the disk, which may hang.
			(type.kind === 'path' ? types.path : type).parse(value, '.');
		}

		check?.(text.trim());
		return value === undefined && isRequired ? `${labelOf(state)}: It cannot be empty.` : undefined;
	} catch (error) {
		return `${labelOf(state)}: ${withLabels(messageOf(error), [state])}`;
	}
}

const capitalise = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

const labelOf = ({name, option}: OptionState): string =>
	option.label ?? capitalise(name.replaceAll(/[A-Z]/g, letter => ` ${letter.toLowerCase()}`));

/** Words each option that a message mentions as its field. One without a field is a flag of the app itself. */
function withLabels(message: string, states: OptionState[]): string {
	return withFlags(rewordMentions(message, (name, value) => {
		const state = states.find(each => each.name === name);
		const choice = value === undefined ? '' : `: ${value === 'false' ? 'no' : value}`;
		return state && `"${labelOf(state)}${choice}"`;
	}));
}
