import {limits} from '../../core/limits.js';
import {grouped, plural} from '../../core/text.js';
import type {Inspection} from '../results.js';
import {type Field, fieldsOf, useChoiceField, useTextField} from './fields.js';

type WorldSizeFields = {
	fields: Field[];
	advice: string;
	/** A universal DeepSpeed checkpoint has no world size. */
	request: {worldSize: number | undefined; toSharded: boolean};
};

/** The format and the world size to reshard to, as far as the checkpoint leaves a choice. */
export function useWorldSizeFields(inspection: Inspection): WorldSizeFields {
	const {format, reshards_to: ownFormat, valid_world_sizes: validSizes, world_size: savedSize} = inspection;
	const suggested = savedSize !== null && savedSize > 1 ? Math.ceil(savedSize / 2) : 2;

	const typedSize = useTextField('World size', {kind: 'number', suggestion: `${suggested}`, check: checkWorldSize});
	const sizes = validSizes?.length ? validSizes : [suggested];
	const chosenSize = useChoiceField(
		'World size',
		sizes.map(value => ({label: String(value), value})),
		Math.max(0, sizes.findLastIndex(value => value <= suggested)),
	);
	const size = validSizes?.length ? chosenSize : typedSize;

	const formatChoice = useChoiceField('Format', [
		{label: ownFormat ?? '', value: false, hint: 'Its own trainer resumes from it.'},
		{label: 'sharded', value: true, hint: 'Row shards with a SHA-256 for each file, for the FSDP2 example.'},
	]);
	const offersFormat = ownFormat !== null && ownFormat !== 'sharded' && format !== 'energon';
	const toSharded = offersFormat ? formatChoice.value : ownFormat === null;
	const isUniversal = format === 'deepspeed' && !toSharded;

	return {
		// For DeepSpeed the format comes first, since it decides whether a size is asked for.
		fields: format === 'deepspeed'
			? fieldsOf(offersFormat && formatChoice, !isUniversal && size)
			: fieldsOf(size, offersFormat && formatChoice),
		advice: adviceOn(inspection, isUniversal),
		request: {worldSize: isUniversal ? undefined : Number(size.value) || 0, toSharded},
	};
}

function adviceOn(inspection: Inspection, isUniversal: boolean): string {
	const {reshards_to: ownFormat, valid_world_sizes: validSizes, world_size: savedSize} = inspection;
	const sizes = validSizes
		? `Its dataloader workers divide among ${validSizes.join(', ')} ranks.`
		: 'Any size is valid.';
	const sentences = [
		savedSize !== null && `Saved by ${plural(savedSize, 'rank')}.`,
		isUniversal ? 'A universal checkpoint loads at any world size.' : sizes,
		ownFormat === null && 'This writes the sharded format.',
	];
	return sentences.filter(Boolean).join(' ');
}

function checkWorldSize(text: string): string | undefined {
	const isValid = /^[1-9]\d*$/.test(text) && Number(text) <= limits.worldSize;
	return isValid ? undefined : `The world size is a whole number from 1 to ${grouped(limits.worldSize)}.`;
}
