// The merge methods and their parameters, with mergekit's names and defaults.

type Method = {
	description: string;
	/** Whether it works on the models' updates to a base. */
	needsBase: boolean;
	leastModels: number;
	mostModels?: number;
	/** Each parameter with its default. One whose default is undefined must be given. A switch is 0 or 1. */
	defaults: Partial<Record<ParameterName, number | undefined>>;
	/** For the methods that add up task vectors. */
	thinning?: 'updates' | 'largest' | 'random';
	elects?: boolean;
};

export type ParameterName = 'weight' | 'density' | 'lambda' | 'normalize' | 'rescale' | 't' | 'filter_wise';

/** Each model has its own value of these. The others belong to the whole merge. */
export const modelParameters: readonly string[] = ['weight', 'density'];

const ofUpdates = {needsBase: true, leastModels: 1};
const weighted = {weight: undefined, lambda: 1, normalize: 0};

const table = {
	'task-arithmetic': {
		...ofUpdates,
		description: 'adds each model\'s weighted update to the base',
		defaults: weighted,
		thinning: 'updates',
	},
	ties: {
		...ofUpdates,
		description: 'keeps the largest updates, and averages those that agree in sign',
		defaults: {...weighted, density: 1, normalize: 1, rescale: 0},
		thinning: 'largest',
		elects: true,
	},
	'dare-linear': {
		...ofUpdates,
		description: 'drops updates at random, rescales the rest, and adds them',
		defaults: {...weighted, density: 1, rescale: 1},
		thinning: 'random',
	},
	'dare-ties': {
		...ofUpdates,
		description: 'drops updates at random, and adds those that agree in sign',
		defaults: {...weighted, density: 1, rescale: 1},
		thinning: 'random',
		elects: true,
	},
	slerp: {
		description: 'goes along the arc from one model to another',
		needsBase: false,
		leastModels: 2,
		mostModels: 2,
		defaults: {t: undefined},
	},
	'model-stock': {
		description: 'goes from the base towards the mean, as far as the updates agree',
		needsBase: true,
		leastModels: 2,
		defaults: {filter_wise: 0},
	},
	linear: {
		description: 'takes the weighted mean of the models',
		needsBase: false,
		leastModels: 2,
		defaults: {weight: undefined, normalize: 1},
	},
} satisfies Record<string, Method>;

export type MethodName = keyof typeof table;

export const mergeMethods: Record<MethodName, Method> = table;

export const mergeMethodNames = Object.keys(table) as MethodName[];

export const takes = (method: MethodName, parameter: string): boolean =>
	Object.hasOwn(mergeMethods[method].defaults, parameter);
