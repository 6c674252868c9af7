import {useEffect, useState} from 'react';
import {messageOf} from '../../core/errors.js';

/** While `isLoading`, the value or the error is still that of an earlier key, if there was one. */
export type Loaded<Value> = {value?: Value; error?: string; isLoading: boolean};

/** Calls `load` whenever `key` changes, and aborts the call before. With no key, it loads nothing. */
export function useAsync<Value>(key: string | undefined, load: (signal: AbortSignal) => Promise<Value>): Loaded<Value> {
	const [answer, setAnswer] = useState<{key: string; value?: Value; error?: string}>();

	useEffect(() => {
		if (key === undefined) {
			return;
		}

		const controller = new AbortController();
		void (async () => {
			const outcome = await settle(load(controller.signal));
			if (!controller.signal.aborted) {
				setAnswer({key, ...outcome});
			}
		})();

		return () => {
			controller.abort();
		};
	}, [key]);

	return key === undefined ? {isLoading: false} : {...answer, isLoading: answer?.key !== key};
}

async function settle<Value>(promise: Promise<Value>): Promise<{value?: Value; error?: string}> {
	try {
		return {value: await promise};
	} catch (error) {
		return {error: messageOf(error)};
	}
}
