import {findInHubCache} from '../../models/hub-cache.js';
import {exists} from '../../storage/files.js';
import {isUrl} from '../../storage/location.js';
import {type ValueType, types} from '../define/types.js';

/** A path or, if nothing is there, the id of a model in the Hugging Face cache. */
export const modelLocation: ValueType<string, string> = {
	...types.path,
	placeholder: 'model',
	parse(given, cwd) {
		const location = types.path.parse(given, cwd);
		return isUrl(location) || exists(location) ? location : findInHubCache(given) ?? location;
	},
};
