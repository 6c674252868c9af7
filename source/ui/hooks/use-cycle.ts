import {useScreenState} from './use-screen.js';

/** One of a few options, such as tabs or sort orders. `step` moves on, round the ends, and returns the new one. */
export function useCycle<Option>(name: string, options: readonly Option[]): [Option, (step?: number) => Option] {
	const [index, setIndex] = useScreenState(name, 0);
	return [options[index % options.length]!, (step = 1) => {
		const next = (index + step + options.length) % options.length;
		setIndex(next);
		return options[next]!;
	}];
}
