export type LoraOptions = {
	mergeLora?: boolean;
	adapterOnly?: boolean;
	/** The base model's location. */
	base?: string;
	/** Replaces the recorded alpha, if there is one. */
	loraAlpha?: number;
	/** Which adapter to take from a state dict that has several. */
	adapter?: string;
	/** An adapter_config.json, for a training state that has none. */
	adapterConfig?: string;
};
