// No tensor shows how RoPE is scaled, and a wrong scale spoils only long contexts, where it is easily missed.
import {isDeepStrictEqual} from 'node:util';
import type {Architecture} from '../architecture.js';
import {fixedRopeScaling} from '../megatron/config.js';
import type {TitanRelease} from '../recognise.js';

/** Torchtitan's own llama flavours by `hidden size × layers`, each with its factor from 0.4 on. Before, all have 8. */
const flavours = new Map([
	['256×6', 8],
	['2048×16', 32],
	['3072×28', 32],
	['4096×32', 8],
	['8192×80', 8],
	['16384×126', 8],
]);

export type RopeDifference = {
	statement: string;
	/** False for a model of the user's own sizes, in a release where each flavour sets its own scaling. */
	isByDefault: boolean;
};

/** Undefined if the config scales RoPE as that release does. */
export function findRopeDifference(architecture: Architecture, release: TitanRelease): RopeDifference | undefined {
	const {model_type: family, hidden_size: hidden, num_hidden_layers: layers, rope_parameters: rope} = architecture;
	const flavour = flavours.get(`${hidden}×${layers}`);
	const factor = release === 'torchtitan-0.4' ? flavour ?? 8 : 8;
	const {rope_theta: theta, ...scaling} = rope;
	if (family !== 'llama' || isDeepStrictEqual(scaling, {rope_type: 'llama3', factor, ...fixedRopeScaling})) {
		return undefined;
	}

	return {
		statement: `The llama of ${release.replace('-', ' ')} scales RoPE as rope_type llama3 with factor ${factor}, `
			+ `unless the run changes that, but config.json has ${JSON.stringify(scaling)}.`,
		isByDefault: flavour !== undefined || release === 'torchtitan-0.2',
	};
}
