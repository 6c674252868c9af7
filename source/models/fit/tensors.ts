// Compares a state dict with the tensors that its class builds from the config. It claims only what is certain.
import {indices} from '../../core/box.js';
import {getOrInsert, groupBy} from '../../core/collections.js';
import type {Header} from '../../core/expression.js';
import {formatShape, grouped, listSome, plural} from '../../core/text.js';
import type {Family} from '../transformers/family.js';
import {withoutNumbers} from '../transformers/names.js';
import type {ConfigSection} from '../transformers/parts.js';
import {tieTest} from '../transformers/ties.js';
import {type Scope, allHold, describeSettings, sectionAt, sizesOf} from './formulas.js';
import {type TensorFacts, layoutEntry} from './layouts.js';
import type {Misfit} from './misfit.js';

/** One model of the tree, with its own tensors under names that are relative to it. */
type Part = Scope & {prefix: string; isJudged: boolean; tensors: Header[]};

/** `stateDict` has memory names. Undefined if the table has no layout for the class. */
export function findTensorMisfits(family: Family, config: ConfigSection, stateDict: Header[]): Misfit[] | undefined {
	const entry = layoutEntry('class', family.className);
	if (!entry) {
		return undefined;
	}

	const parts = partsOf(family, family.className, config, '');
	for (const tensor of stateDict) {
		const part = parts.findLast(({prefix}) => tensor.name.startsWith(prefix))!;
		part.tensors.push({...tensor, name: tensor.name.slice(part.prefix.length)});
	}

	const judged = parts.filter(({isJudged}) => isJudged);
	const isTied = tieTest(family.parts, stateDict.map(({name}) => name));
	const missing = judged.flatMap(part => findMissing(part))
		.filter(({name}) => !isTied(name) && !isOnlyForPretraining(name, family));
	const ignored = (entry.ignored ?? []).map(pattern => new RegExp(pattern));
	const unexpected = judged.flatMap(part => findUnexpected(part, family))
		.filter(name => !ignored.some(pattern => pattern.test(name)));
	const absentPart = judged.find(({prefix}) => missing.some(({name}) => name.startsWith(prefix))
		&& stateDict.every(({name}) => !name.startsWith(prefix) || isTied(name)));
	return [
		...shapeMisfits(judged),
		...judged.flatMap(part => depthMisfits(part)),
		...missing.length > 0 ? [missingMisfit(missing, family, absentPart?.prefix)] : [],
		...unexpected.length > 0 ? [unexpectedMisfit(unexpected, family)] : [],
	];
}

/** Parents come first. Where the config picks another nested model than the traced one, that model's parts are used. */
function partsOf(family: Family, className: string, top: ConfigSection, outerPrefix: string): Part[] {
	const parts: Part[] = [];
	const replaced: string[] = [];
	for (const [innerPrefix, path, modelType, label] of layoutEntry('class', className)?.parts ?? []) {
		const prefix = outerPrefix + innerPrefix;
		if (replaced.some(other => prefix.startsWith(other))) {
			continue;
		}

		const section = sectionAt(top, path.split('.').slice(0, -1));
		const scope = {top, section: section ?? {}, modelType, layout: layoutEntry('layout', label)!};
		const isAsTraced = path === '' || (section !== undefined && (section['model_type'] ?? modelType) === modelType);
		parts.push({...scope, prefix, isJudged: isAsTraced && allHold(scope.layout.assumes, scope), tensors: []});
		if (!isAsTraced) {
			replaced.push(prefix);
			const chosen = family.parts.find(part => part.prefix === prefix);
			const isChosen = chosen !== undefined && chosen.entry.type === section?.['model_type'];
			parts.push(...isChosen ? partsOf(family, chosen.className, chosen.settings, prefix) : []);
		}
	}

	return parts;
}

function entryOf({layout}: Part, template: string): {axes: string[]; facts: TensorFacts} | undefined {
	const entry = Object.hasOwn(layout.tensors ?? {}, template) ? layout.tensors![template] : undefined;
	return entry && {
		axes: entry.filter(item => typeof item === 'number').map(index => layout.formulas![index]!),
		facts: entry.find(item => typeof item === 'object') ?? {},
	};
}

function shapeMisfits(parts: Part[]): Misfit[] {
	const confirmed = new Set<string>();
	const wrong: Array<{name: string; shape: number[]; settings: string; expected: string}> = [];
	for (const part of parts) {
		for (const [template, tensors] of groupBy(part.tensors, ({name}) => withoutNumbers(name))) {
			const {axes = [], facts = {anyRank: true}} = entryOf(part, template) ?? {};
			if (facts.anyRank === true || !allHold([...facts.if ?? [], ...facts.sizedIf ?? []], part)) {
				continue;
			}

			const sizes = axes.map(formula => sizesOf(formula, part));
			const settings = axes.map(formula => describeSettings(formula, part));
			const expected = `[${sizes.map(each => each?.[0] ?? '?').join(', ')}]`;
			for (const {name, shape} of tensors) {
				const axis = sizes.findIndex((allowed, index) => allowed?.includes(shape[index]!) === false);
				if (axis === -1 && shape.length === axes.length) {
					settings.map(each => confirmed.add(each));
				} else {
					wrong.push({name: part.prefix + name, shape, settings: settings[axis] ?? '', expected});
				}
			}
		}
	}

	return [...groupBy(wrong, ({settings}) => settings)].map(([settings, [first, ...others]]) => ({
		code: 'config-mismatch',
		message: `${first!.name} is ${formatShape(first!.shape)}, but config.json `
			+ `${settings && `has ${settings}, which `}makes it ${first!.expected}.`
			+ (others.length > 0 ? ` The same goes for ${grouped(others.length)} more.` : ''),
		tensor: first!.name,
		isIsolated: confirmed.has(settings),
	}));
}

/** The numbered modules that have tensors, such as `layers.3.`, by their templates. */
function itemsOf({tensors}: Part): Map<string, Set<string>> {
	const items = new Map<string, Set<string>>();
	for (const {name} of tensors) {
		for (const {0: digits, index} of name.matchAll(/(?<![^.])\d+(?![^.])/g)) {
			const item = name.slice(0, index + digits.length + 1);
			getOrInsert(items, withoutNumbers(item), () => new Set()).add(item);
		}
	}

	return items;
}

function depthMisfits(part: Part): Misfit[] {
	const items = itemsOf(part);
	return Object.entries(part.layout.lists ?? {}).flatMap(([template, [formula, ...conditions]]) => {
		const lengths = allHold(conditions, part) ? sizesOf(formula, part) : undefined;
		const lists = groupBy(items.get(`${template}*.`) ?? [], item => item.replace(/\d+\.$/, ''));
		const isWhole = (path: string, found: string[]): boolean => lengths!.includes(found.length)
			&& indices(found.length).every(index => found.includes(`${path}${index}.`));
		const [path, found] = (lengths && [...lists].find(list => !isWhole(...list))) ?? [];
		if (!found) {
			return [];
		}

		const absent = indices(found.length + 1).find(index => !found.includes(`${path}${index}.`))!;
		const isShort = absent < Math.min(...lengths!);
		const kind = path!.endsWith('experts.') ? 'expert' : 'layer';
		const [setting] = /^[a-z_]+(?=$|\|)/.exec(formula) ?? [];
		const advice = absent === found.length && setting !== undefined
			? ` If the model was pruned, set ${setting} to ${found.length} in the config.`
			: '';
		const list = part.prefix + path!.slice(0, -1);
		return [{
			code: isShort ? 'missing-weight' : 'config-mismatch',
			message: `The weights have ${plural(found.length, kind)} in ${list}, but config.json `
				+ `has ${describeSettings(formula, part)}.${isShort ? ` They lack ${kind} ${absent}.${advice}` : ''}`,
		} satisfies Misfit];
	});
}

type MissingTensor = {name: string; isIsolated: boolean};

function findMissing(part: Part): MissingTensor[] {
	const present = new Set(part.tensors.map(({name}) => name));
	const templates = new Set(part.tensors.map(({name}) => withoutNumbers(name)));
	const items = itemsOf(part);
	const entries = Object.keys(part.layout.tensors ?? {}).map(template => {
		const end = template.includes('*') ? template.lastIndexOf('*') + 2 : 0;
		return {template, item: template.slice(0, end), rest: template.slice(end), ...entryOf(part, template)!.facts};
	});
	const required = entries.filter(entry => !entry.optional && allHold(entry.if, part));
	return required.flatMap(({template, item, rest, group}) => {
		const companions = entries.filter(other => other.group === group && allHold(other.if, part));
		const isNeededIn = (path: string): boolean =>
			group === undefined || companions.some(other => present.has(path + other.rest));
		const list = item.slice(0, -2);
		// With no layer at all, the first one stands for them.
		const isEmptyList = !items.has(item) && Object.hasOwn(part.layout.lists ?? {}, list) && !list.includes('*')
			&& sizesOf(part.layout.lists![list]![0], part) !== undefined;
		const paths = item === '' || isEmptyList ? [item.replace('*', '0')] : [...items.get(item) ?? []];
		return paths.filter(path => !present.has(path + rest) && isNeededIn(path))
			.map(path => ({name: part.prefix + path + rest, isIsolated: templates.has(template)}));
	});
}

/** Released models lack these, and nothing that they compute depends on them. */
function isOnlyForPretraining(name: string, {className}: Family): boolean {
	const usesPooler = /Classification|MultipleChoice|Prediction/.test(className);
	return /(?:masked_spec_embed|mask_token)$/.test(name) || (!usesPooler && /(?:^|\.)pooler\./.test(name));
}

/** The parameters inside layers for which the class has no place. Older code also saved masks and the like there. */
function findUnexpected(part: Part, family: Family): string[] {
	if (!allHold(part.layout.isWholeIf, part)) {
		return [];
	}

	const lists = Object.keys(part.layout.lists ?? {});
	return part.tensors.filter(({name, shape}) => {
		const template = withoutNumbers(name);
		const isInList = lists.some(list => template.startsWith(list));
		if (entryOf(part, template) !== undefined || !isInList || /(?:^|[._])act/.test(name)) {
			return false;
		}

		return name.endsWith('.bias')
			? shape.length === 1 && entryOf(part, template.replace(/bias$/, 'weight')) !== undefined
			: name.endsWith('.weight') && !family.has(part.prefix + name);
	}).map(({name}) => part.prefix + name);
}

/** `absentPrefix` is that of a nested model that has no weights at all. */
function missingMisfit(missing: MissingTensor[], {className}: Family, absentPrefix: string | undefined): Misfit {
	const names = missing.map(({name}) => name);
	const causes: string[] = [];
	if (absentPrefix) {
		const advice = 'If the model was trained without it, name its class in the config\'s architectures.';
		causes.push(` The whole of ${absentPrefix.slice(0, -1)} is absent. ${advice}`);
	}

	if (names.every(name => /(?:^|\.)pooler\./.test(name))) {
		const cause = ' The pooler was never saved: if the base has none, training starts a random one, '
			+ 'which an adapter keeps only if modules_to_save names it.';
		causes.push(cause);
	}

	return {
		code: 'missing-weight',
		message: `The weights lack ${listSome(names, 3)}, which ${className} needs `
			+ `and would fill with random values.${causes.join('')}`,
		tensor: missing[0]!.name,
		isIsolated: missing.every(({isIsolated}) => isIsolated),
	};
}

function unexpectedMisfit(names: string[], {className}: Family): Misfit {
	return {
		code: 'unexpected-weight',
		message: `With this config, ${className} has no place for ${listSome(names, 3)}, and would compute without. `
			+ 'The config may be of another family.',
		tensor: names[0],
	};
}
