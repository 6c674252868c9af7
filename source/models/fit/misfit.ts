import type {AllowableCode} from '../../core/allow.js';
import type {Model} from '../model.js';

/** A reason why the library would not load the model, or not compute what was trained. */
export type Misfit = {
	code: AllowableCode;
	message: string;
	tensor?: string;
	/** Set where other tensors agree with the config in the same matter, so the fault lies with this one. */
	isIsolated?: boolean;
};

/** A model on its way through the check. */
export type Fit<Kind extends Model = Model> = {
	model: Kind;
	/** What has been put right, in sentences. */
	repairs: string[];
	misfits: Misfit[];
};

export function withRepair<Kind extends Model>(fit: Fit<Kind>, change: Partial<Model>, repair: string): Fit<Kind> {
	return {...fit, model: {...fit.model, ...change}, repairs: [...fit.repairs, repair]};
}

export function withMisfits<Kind extends Model>(fit: Fit<Kind>, ...misfits: Misfit[]): Fit<Kind> {
	return {...fit, misfits: [...fit.misfits, ...misfits]};
}
