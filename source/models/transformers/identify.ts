import {asRecord, isRecord} from '../../formats/codecs/json.js';
import {statedClass} from '../config.js';
import {Family} from './family.js';
import {sampleOf, templateOf} from './names.js';
import type {ConfigSection, Submodel} from './parts.js';
import {tableEntry, tableVersion} from './table.js';
import {tieTest} from './ties.js';

export type Identity = {
	/** Absent where nothing is known of the model, whose names then pass unchanged. */
	family: Family | undefined;
	/** Whether the result is sure to be what save_pretrained writes. */
	isExact: boolean;
	/** Set if the weights chose the class: all those that have a place for as many of them, `family` first. */
	candidates?: Family[];
	/** Whether code that the table lacks may be what builds the model. */
	isCustom: boolean;
	tableVersion: string;
	warnings: string[];
};

const notPromised = 'The result is not promised to match what save_pretrained writes.';

export function identifyClass(modelType: string, settings: ConfigSection, names: string[]): Identity {
	const stated = statedClass(settings);
	const hasModelCode = Object.keys(asRecord(settings['auto_map'])).some(key => key.startsWith('AutoModel'));
	const facts = {isCustom: hasModelCode || (stated !== undefined && !tableEntry('class', stated)), tableVersion};
	const inexact = (family: Family | undefined, reason: string): Identity => (
		{...facts, family, isExact: false, warnings: [`${reason} ${notPromised}`]}
	);
	const samples = sampleOf(names);
	const classes = tableEntry('type', modelType) ?? [];
	const unknown = `ckptop's table of transformers ${tableVersion} lacks`;

	if (stated !== undefined && tableEntry('class', stated)) {
		const family = new Family(stated, settings);
		if (!family.isComplete) {
			return inexact(family, `${unknown} some parts of ${stated}.`);
		}

		const candidates = betterFits(family, classes, samples);
		return candidates.length > 0
			? {...facts, family: candidates[0], candidates, isExact: false, warnings: []}
			: {...facts, family, isExact: true, warnings: []};
	}

	// Transformers applies none of its rules to custom code, even under a model type that it knows.
	const isCustomCode = stated !== undefined && isRecord(settings['auto_map']);
	const candidates = isCustomCode ? [] : bestFits(classes, settings, samples);
	const [family] = candidates;
	if (!family) {
		const subject = stated ?? `the model type ${modelType}`;
		return inexact(undefined, `${unknown} ${subject}, so the names pass unchanged.`);
	}

	return stated === undefined
		? {...facts, family, candidates, isExact: false, warnings: []}
		: inexact(family, `${unknown} ${stated}, so the rules of ${family.className} are used.`);
}

/** A base's config names the base's class, though the fine-tune may have another head, or none. */
function betterFits(family: Family, classes: string[], samples: string[]): Family[] {
	const [{entry, settings}, body] = family.parts as [Submodel, ...Submodel[]];
	const loaded = [...family.loadings(samples).values()].filter(({name}) => family.has(name));
	const head = body?.prefix === `${entry.prefix}.` ? entry.tensors ?? [] : [];
	const loadsMost = loaded.length > samples.length / 2;
	const hasHead = loaded.some(({name}) => head.includes(templateOf(name)));
	// Released models, such as BERT, also hold heads that the class does not use.
	if (hasHead && loadsMost) {
		return [];
	}

	const isTied = tieTest(family.parts, []);
	const isBodyAlone = loadsMost && loaded.every(({changesPrefix}) => changesPrefix)
		&& samples.every(name => !/\.(?:weight|bias)$/.test(name) || family.countLoadable([name]) > 0);
	if (isBodyAlone && head.some(template => !isTied(`${template}.weight`))) {
		return [new Family(body!.className, settings)];
	}

	const others = loaded.length < samples.length ? bestFits(classes, settings, samples) : [];
	return (others[0]?.countLoadable(samples) ?? 0) > Math.max(loaded.length, samples.length / 2) ? others : [];
}

/** The classes with a place for the most of these tensors. The one that lacks the fewest comes first. */
function bestFits(classes: string[], settings: ConfigSection, samples: string[]): Family[] {
	const ranked = classes.map(className => {
		const family = new Family(className, settings);
		const unchanged = samples.filter(name => family.has(name)).length;
		const generates = Number(/ForCausalLM$|ForConditionalGeneration$|LMHeadModel$/.test(className));
		return {family, scores: [family.countLoadable(samples), unchanged, generates, -family.size]};
	});
	const firstDifference = (a: number[], b: number[]): number =>
		a.map((score, index) => b[index]! - score).find(difference => difference !== 0) ?? 0;
	ranked.sort((a, b) => firstDifference(a.scores, b.scores));
	return ranked.filter(({scores}) => scores[0] === ranked[0]!.scores[0]).map(({family}) => family);
}
