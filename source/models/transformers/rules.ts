// Which of the table's rules a model has, and what they make of a name. This follows transformers' WeightTransform.
import type {Submodel} from './parts.js';
import {type RuleEntry, type Transform, tableEntry} from './table.js';

export type Direction = 'load' | 'save';

export type ConversionRule = RuleEntry & {
	/** It sees only the rest of a name that begins with one of these. */
	scopes: string[];
	/** Whether save_pretrained reverses it for a model that was built from a config, and not loaded from files. */
	isDefault: boolean;
};

/** The rules of a model's parts, in the order of loading. */
export function rulesOf(parts: Submodel[]): ConversionRule[] {
	const claims: Array<{key: string; prefix: string}> = [];
	const rules: ConversionRule[] = [];
	for (const {className, modelType, prefix} of parts) {
		const key = tableEntry('rules', className) ? className : modelType;
		const entries = tableEntry('rules', key);
		const isClaimedByAncestor = claims.some(claim =>
			(claim.key === key || claim.key === className) && prefix.startsWith(claim.prefix));
		if (entries && !isClaimedByAncestor) {
			claims.push({key: className, prefix}, {key, prefix});
			const scopes = scopesOf(prefix, parts[0]!.entry.prefix ?? '');
			rules.push(...entries.map(entry => ({...entry, scopes, isDefault: entry.kind !== 'PrefixChange'})));
		}
	}

	return [...rules, ...tableEntry('rules', 'legacy')!.map(entry => ({...entry, scopes: [''], isDefault: false}))];
}

// A nested model is found with or without the root's `base_model_prefix`.
function scopesOf(prefix: string, basePrefix: string): string[] {
	if (prefix === '') {
		return [''];
	}

	const inner = (prefix.startsWith(basePrefix) ? prefix.slice(basePrefix.length) : prefix).replace(/^\./, '');
	return basePrefix === '' ? [inner] : [`${basePrefix}.${inner}`, inner];
}

/** `pattern` is the entry of the transform's `from` that matched. */
export type Match = {rule: ConversionRule; name: string; pattern: string};

/** Applies rules to a model's names. Give it the names in natural order, since a group of renamings has a state. */
export class Renamer {
	private readonly direction: Direction;
	private readonly renamings: ConversionRule[];
	private readonly converters: ConversionRule[];
	private readonly expressions: Map<ConversionRule, Array<{index: number; expression: RegExp}>>;
	private readonly activeGroups = new Set<ConversionRule>();

	constructor(rules: ConversionRule[], direction: Direction) {
		const ordered = direction === 'load' ? rules : rules.toReversed();
		this.direction = direction;
		this.renamings = ordered.filter(rule => !rule.load.ops);
		this.converters = ordered.filter(rule => rule.load.ops);
		this.expressions = new Map(rules.map(rule => [
			rule,
			rule[direction].match.map(([index, source]) => ({index, expression: new RegExp(source)})),
		]));
	}

	/** Runs every renaming in turn. `rules` are those that matched. */
	rename(original: string): {name: string; rules: ConversionRule[]} {
		const rules: ConversionRule[] = [];
		let name = original;
		for (const rule of this.renamings) {
			const renamed = rule.kind === 'LayerPairCollapse' ? this.collapse(name) : this.match(rule, name)?.name;
			if (renamed !== undefined) {
				name = renamed;
				rules.push(rule);
			}
		}

		return {name, rules};
	}

	/** The first converter that takes a tensor, with the name of its first output. */
	findConverter(name: string): Match | undefined {
		for (const rule of this.converters) {
			const match = this.match(rule, name);
			if (match) {
				return match;
			}
		}

		return undefined;
	}

	private match(rule: ConversionRule, name: string): Match | undefined {
		const scope = rule.scopes.find(prefix => name.startsWith(prefix));
		const rest = name.slice(scope?.length);
		const hit = scope === undefined ? undefined : this.leftmostHit(rule, rest);
		if (!hit) {
			return undefined;
		}

		// A group's later renamings apply only once its first has matched, which shows that they are still to do.
		const isGroup = rule.kind === 'GroupWeightRename';
		if (isGroup && hit.index === 0) {
			this.activeGroups.add(rule);
		} else if (isGroup && !this.activeGroups.has(rule)) {
			return undefined;
		}

		const transform = rule[this.direction];
		const replacement = withCaptures(transform.to[isGroup ? hit.index : 0]!, hit.found, transform);
		const renamed = scope! + rest.replace(hit.found[0], () => replacement);
		return {rule, name: renamed, pattern: transform.from[hit.index]!};
	}

	private leftmostHit(rule: ConversionRule, name: string): {index: number; found: RegExpExecArray} | undefined {
		let leftmost;
		for (const {index, expression} of this.expressions.get(rule)!) {
			const found = expression.exec(name);
			if (found && found.index < (leftmost?.found.index ?? Infinity)) {
				leftmost = {index, found};
			}
		}

		return leftmost;
	}

	// Such files hold each layer as two: attention, then the MLP. transformers does not undo this when it saves.
	private collapse(name: string): string | undefined {
		const found = this.direction === 'load' && /layers\.(\d+)\.(mixer|attn_alpha|mlp_alpha)(?![^.])/.exec(name);
		if (!found) {
			return undefined;
		}

		const layer = Number(found[1]);
		const modules = {attn_alpha: 'lambda_1', mlp_alpha: 'lambda_2', mixer: layer % 2 === 0 ? 'self_attn' : 'mlp'};
		return name.replace(found[0], `layers.${Math.floor(layer / 2)}.${modules[found[2] as keyof typeof modules]}`);
	}
}

function withCaptures(target: string, found: RegExpExecArray, {offset}: Transform): string {
	return target.replaceAll(/\\(\d+)/g, (reference, group: string) => {
		const captured = found[Number(group)] ?? reference;
		return offset === undefined ? captured : String(Number(captured) + offset);
	});
}
