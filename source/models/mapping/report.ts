// What a family's rules did to the weights, for the JSON result and for people.
import {getOrInsert} from '../../core/collections.js';
import {isStored} from '../../core/expression.js';
import {grouped, listSome} from '../../core/text.js';
import {type TensorConversion, tensorsOf} from '../transformers/convert.js';
import {withoutNumbers} from '../transformers/names.js';

const kinds = ['renamed', 'split', 'joined', 'rearranged'] as const;

/** `count` tensors of one kind, with `*` for the numbers in their names. */
export type Change = {kind: typeof kinds[number]; count: number; from: string[]; to: string[]};

export type Dropped = {name: string; reason: 'tied' | 'unsaved' | 'outside-prefix'};

export type MappingReport = Record<Change['kind'], number> & {
	family: string;
	class: string | null;
	/** The release that the rules come from. */
	transformers_version: string;
	/** Whether the match with `save_pretrained` is promised. */
	exact: boolean;
	/** Whose names are written. */
	layout: 'default' | 'base' | 'source';
	stripped_prefix: string | null;
	dropped: Dropped[];
	changes: Change[];
	summary: string;
};

type Facts = Omit<MappingReport, Change['kind'] | 'changes' | 'summary'>;

/** `trainer` is the one whose own names the tensors had before the family's rules were applied, if any. */
export function reportMapping(facts: Facts, conversions: TensorConversion[], trainer?: string): MappingReport {
	const changes = changesIn(conversions);
	const countOf = (kind: Change['kind']): number =>
		changes.reduce((sum, change) => sum + (change.kind === kind ? change.count : 0), 0);
	const counts = Object.fromEntries(kinds.map(kind => [kind, countOf(kind)])) as Record<Change['kind'], number>;
	const tied = facts.dropped.filter(({reason}) => reason === 'tied').length;
	const amounts = Object.entries({...counts, 'tied and stored once': tied, dropped: facts.dropped.length - tied})
		.filter(([, count]) => count > 0)
		.map(([kind, count]) => `${grouped(count)} ${kind}`);
	if (facts.stripped_prefix !== null) {
		amounts.unshift(`prefix "${facts.stripped_prefix}" removed`);
	}

	if (trainer !== undefined) {
		amounts.unshift(`converted from ${trainer}`);
	}

	const doubt = facts.exact ? '' : ' (match not promised)';
	const summary = `${facts.class ?? facts.family}${doubt}: ${amounts.join(', ') || 'names unchanged'}`;
	return {...facts, ...counts, changes, summary};
}

function changesIn(conversions: TensorConversion[]): Change[] {
	const changes = new Map<string, Change>();
	for (const conversion of conversions) {
		const kind = kindOf(conversion);
		if (kind !== undefined) {
			const from = templatesOf(conversion.inputs);
			const create = (): Change => ({kind, count: 0, from, to: templatesOf(tensorsOf([conversion]))});
			getOrInsert(changes, from.join(' '), create).count += conversion.inputs.length;
		}
	}

	return [...changes.values()];
}

function templatesOf(tensors: Array<{name: string}>): string[] {
	return [...new Set(tensors.map(({name}) => withoutNumbers(name)))];
}

function kindOf({inputs, outputs}: TensorConversion): Change['kind'] | undefined {
	if (outputs.length > 1 || inputs.length > 1) {
		return outputs.length > 1 ? 'split' : 'joined';
	}

	const [input, output] = [inputs[0]!, outputs[0]!.tensor];
	const isSameData = isStored(output) || (!isStored(input) && input.inputs === output.inputs);
	if (!isSameData) {
		return 'rearranged';
	}

	return input.name === output.name ? undefined : 'renamed';
}

const changesShown = 12;

/** The summary, and for a dry run the changes one by one. */
export function describeMapping(report: MappingReport, isDetailed: boolean): string[] {
	const lines = [report.layout === 'base' ? `${report.summary}, as in the base.` : `${report.summary}.`];
	if (!isDetailed) {
		return lines;
	}

	// The larger changes come first, since a family may rename every tensor.
	const changes = report.changes.toSorted((a, b) => Number(a.kind === 'renamed') - Number(b.kind === 'renamed'));
	for (const {kind, from, to} of changes.slice(0, changesShown)) {
		lines.push(`  ${kind} ${from.join(' + ')} -> ${to.join(', ')}`);
	}

	if (changes.length > changesShown) {
		lines.push(`  and ${grouped(changes.length - changesShown)} more, which the JSON result lists`);
	}

	for (const reason of new Set(report.dropped.map(dropped => dropped.reason))) {
		const names = report.dropped.filter(dropped => dropped.reason === reason).map(({name}) => name);
		lines.push(`  dropped ${listSome(names)} (${reason})`);
	}

	return lines;
}
