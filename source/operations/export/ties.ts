import type {Tensor} from '../../checkpoint/model.js';
import {isRecord} from '../../codecs/json.js';
import type {Control} from '../../engine/control.js';
import type {Config} from '../../formats/hf/config.js';
import {isSameHeader} from '../../formats/reading/tensor-set.js';
import {compareTensors} from '../compare.js';

const headName = /(?:^|\.)(?:lm_head|embed_out|proj_out|(?:lm_head|predictions)\.decoder)\.weight$/;
const embeddingName = /embed|wte|shared/;

/**
The names that save_pretrained would drop: the config ties them, and in every model their bytes are the embedding's.
Without `control` nothing is read, and the config is believed.
*/
export async function findTiedNames(models: Tensor[][], {values}: Config, control: Control | undefined): Promise<{tied: Set<string>; warnings: string[]}> {
	const stated = values['tie_word_embeddings'] ?? (isRecord(values['text_config']) ? values['text_config']['tie_word_embeddings'] : undefined);
	const weights = models[0]!;
	const hasShared = weights.some(({name}) => /(?:^|\.)shared\.weight$/.test(name));
	const isHead = (name: string): boolean => headName.test(name) || (hasShared && /(?:en|de)coder\.embed_tokens\.weight$/.test(name));
	const tied = new Set<string>();
	const warnings: string[] = [];
	for (const head of stated === false ? [] : weights.filter(({name}) => isHead(name))) {
		const alike = weights.filter(tensor => !isHead(tensor.name) && isSameHeader(tensor, head));
		const likely = alike.filter(({name}) => embeddingName.test(name));
		// eslint-disable-next-line no-await-in-loop -- There is nearly always one head.
		if (await isTied(models, head.name, (likely.length > 0 ? likely : alike).map(({name}) => name), control)) {
			tied.add(head.name);
		} else if (stated === true && alike.length > 0) {
			warnings.push(`config.json ties ${head.name} to the embedding, but their values differ, so both are kept. Set tie_word_embeddings to false before loading.`);
		}
	}

	return {tied, warnings};
}

async function isTied(models: Tensor[][], head: string, candidates: string[], control: Control | undefined): Promise<boolean> {
	for (const candidate of candidates) {
		const pairs = models.map(weights => [head, candidate].map(wanted => weights.find(({name}) => name === wanted)!) as [Tensor, Tensor]).filter(pair => !areSameBytes(...pair));
		// The embedding's checksums are checked as it is written, and bytes equal to those need none.
		// eslint-disable-next-line no-await-in-loop -- The first candidate is nearly always the one.
		const comparisons = control && pairs.length > 0 ? await compareTensors(pairs, control, {phase: 'confirm tie', verify: false}) : [];
		if (comparisons.every(({isEqual}) => isEqual)) {
			return true;
		}
	}

	return false;
}

const areSameBytes = (a: Tensor, b: Tensor): boolean => a.dtype === b.dtype && a.pieces.length === b.pieces.length && a.pieces.every((value, index) => value === b.pieces[index]);
