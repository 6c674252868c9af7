import {FileError, UserError} from '../../checkpoint/errors.js';
import {type Value, asNumber} from '../../codecs/pickle/values.js';
import {viewOf} from '../../codecs/torch/views.js';
import {takeArchive, takeFile, tensorOfView} from '../../formats/reading/add-files.js';
import {CheckpointBuilder} from '../../formats/reading/builder.js';
import {readScalar} from '../../formats/reading/scalar.js';

export type Pickled = {
	root: Value;
	/** A Python number, or the value of a tensor with one element. Undefined unless it is finite. */
	numberOf: (value: Value | undefined) => number | undefined;
};

/** What a torch.save file holds. Undefined if it is missing, damaged or of a kind that we do not read. */
export function readPickled(path: string): Pickled | undefined {
	const builder = new CheckpointBuilder();
	const numberOf: Pickled['numberOf'] = value => {
		const view = value === undefined ? undefined : viewOf(value, path, 'a metric');
		const number = view ? readScalar(tensorOfView(builder, 'a metric', view)) : asNumber(value);
		return Number.isFinite(number) ? number : undefined;
	};

	try {
		return {root: takeArchive(builder, takeFile(builder, {path})), numberOf};
	} catch (error) {
		if (error instanceof UserError && !(error instanceof FileError)) {
			return undefined;
		}

		throw error;
	}
}
