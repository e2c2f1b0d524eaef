"""The names that only the alias has, in three classes. docs/compatibility.md is made from these.

Each table has a row for each module, whose path is written without "torch". In the first two, a
row says where its names come from:

    ".gpu": "Event memory_cached=memory_reserved"   these of a module, the second by another name
    ".hints:no": "is_tracing is_scripting"          one function for all of them
    False: "benchmark"                              a value
"""

from __future__ import annotations

from typing import Any

from webml.core.dtype import ABSENT

Row = dict[Any, str]

_GPU = "is_available device_count synchronize empty_cache"
_MEMORY = """memory_allocated memory_reserved memory_stats reset_peak_memory_stats
    max_memory_allocated=peak_memory max_memory_reserved=peak_memory"""
_CUDA_MEMORY = f"""{_MEMORY} memory_summary memory_cached=memory_reserved
    max_memory_cached=peak_memory reset_max_memory_cached=reset_peak_memory_stats
    reset_max_memory_allocated=reset_peak_memory_stats"""
_SEEDS = "get_rng_state initial_seed manual_seed seed set_rng_state"
_GPU_SEEDS = f"""{_SEEDS} get_rng_state_all set_rng_state_all manual_seed_all=manual_seed
    seed_all=seed"""
_FOREACH = """abs add addcdiv addcmul clamp_max clamp_min div exp lerp log maximum minimum mul neg
    pow reciprocal rsqrt sigmoid sign sqrt sub"""
_DISTRIBUTED = """Backend GroupMember group=GroupMember ProcessGroup ReduceOp Work all_gather
    all_gather_into_tensor all_gather_object all_reduce barrier broadcast broadcast_object_list
    destroy_process_group gather get_backend get_rank get_world_size init_process_group
    is_initialized new_group reduce reduce_scatter_tensor scatter"""
_INITIALIZERS = """constant dirac eye kaiming_normal kaiming_uniform normal orthogonal sparse
    uniform xavier_normal xavier_uniform"""
_PLACEMENTS = "Partial Placement Replicate Shard"

REAL: dict[str, Row] = {
    "": {
        ".foreach": " ".join(f"_foreach_{name} _foreach_{name}_" for name in _FOREACH.split())
        + " _foreach_copy_ _foreach_norm _foreach_zero_",
        ".gpu": "Event=DeviceEvent get_device_module",
        ".legacy": "set_default_tensor_type",
        "builtins": "sym_float=float sym_int=int sym_max=max sym_min=min",
        "webml": "legacy_contiguous_format=contiguous_format",
        "webml.distributions.implicit": """_sample_dirichlet=dirichlet
            _standard_gamma=standard_gamma""",
        ".spellings": """asarray batch_norm dropout embedding from_dlpack group_norm layer_norm
            range""",
        "webml.amp": "GradScaler",
        "webml.nn.functional": """adaptive_avg_pool1d avg_pool1d bilinear celu celu_ channel_shuffle
            conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
            cosine_similarity hardshrink max_pool1d max_pool2d max_pool3d pairwise_distance pdist
            pixel_shuffle pixel_unshuffle prelu rms_norm selu selu_ threshold threshold_""",
        ".helpers": """_assert _assert_async _check _check_with _check_tensor_all=_check
            _check_tensor_all_with=_check_with _shape_as_tensor _softmax_backward_data
            typename""",
        ".loading": "load",
        ".precision": "get_autocast_cpu_dtype get_autocast_gpu_dtype is_autocast_cpu_enabled",
        ".saving": "save",
        "webml.webgpu": "OutOfMemoryError",
    },
    "_C": {
        ".gpu": "_get_accelerator=accelerator_or_cpu",
        "webml": "Generator Size device dtype",
        "webml.tensor": "_disabled_torch_function_impl=disabled_torch_function",
        "webml.overrides": "DisableTorchFunction DisableTorchFunctionSubclass",
    },
    "_C._nn": {".helpers": "_parse_to"},
    "_tensor": {"webml": "Tensor"},
    "accelerator": {
        ".gpu": f"""{_GPU} {_MEMORY} current_accelerator device_index=device
            set_device_index=set_device""",
        ".hints:zero": "current_device_index",
        ".seeds": _GPU_SEEDS,
    },
    "amp": {".precision": "custom_bwd custom_fwd is_autocast_available"},
    "amp.autocast_mode": {".precision": "_cast"},
    "backends.cpu": {".hints": "get_cpu_capability"},
    "backends.cuda": {".hints:yes": "is_built"},
    "backends.mps": {".gpu": "is_available", ".hints:yes": "is_built"},
    "cpu": {".hints:yes": "is_available", ".hints:one": "device_count"},
    "cuda": {
        ".gpu": f"""{_GPU} {_CUDA_MEMORY} Event device get_device_capability get_device_name
            get_device_properties is_initialized=is_available set_device""",
        ".legacy": """BFloat16Tensor BoolTensor ByteTensor CharTensor DoubleTensor FloatTensor
            HalfTensor IntTensor LongTensor ShortTensor""",
        ".hints:no": "is_tf32_supported",
        ".hints:yes": "is_bf16_supported",
        ".hints:zero": "current_device",
        ".seeds": _GPU_SEEDS,
        "webml.webgpu": "OutOfMemoryError",
    },
    "cuda.amp": {
        ".precision": "autocast=CudaAutocast GradScaler=CudaGradScaler custom_bwd custom_fwd"
    },
    "cuda.memory": {".gpu": f"{_CUDA_MEMORY} empty_cache"},
    "cuda.random": {".seeds": _GPU_SEEDS},
    "functional": {
        "webml": """Tensor atleast_1d atleast_2d atleast_3d block_diag broadcast_shapes
            broadcast_tensors cartesian_prod cdist einsum meshgrid norm split tensordot unique"""
    },
    "hub": {
        ".hub": """HASH_REGEX _get_torch_home download_url_to_file get_dir load_state_dict_from_url
            set_dir urlparse"""
    },
    "jit": {"typing": "Final"},
    "jit.annotations": {
        "builtins:list": "BroadcastingList1 BroadcastingList2 BroadcastingList3",
        "typing": "Any Dict List Optional Tuple",
    },
    "library": {".library": "CustomOpDef custom_op register_autograd"},
    "mps": {
        ".gpu": f"""{_GPU} Event current_allocated_memory=memory_allocated
            driver_allocated_memory=memory_reserved""",
        ".seeds": _SEEDS,
    },
    "multiprocessing": {"multiprocessing": "cpu_count current_process"},
    "distributions.relaxed_bernoulli": {"webml.distributions.relaxed": "LogitRelaxedBernoulli"},
    "distributions.relaxed_categorical": {"webml.distributions.relaxed": "ExpRelaxedCategorical"},
    "distributions.constraint_registry": {"webml.distributions.registry": "ConstraintRegistry"},
    "distributions.utils": {"webml.distributions.utils": "_standard_normal _sum_rightmost"},
    "nn.common_types": {
        "typing:Any": "_size_1_t _size_2_t _size_3_t _size_4_t _size_6_t _size_any_t"
    },
    "nn.functional": {"webml": "Tensor"},
    "nn.init": {
        ".helpers": "_calculate_correct_fan",
        "webml.nn.init": "_calculate_fan_in_and_fan_out "
        + " ".join(f"{name}={name}_" for name in _INITIALIZERS.split()),
    },
    "nn.modules.batchnorm": {"webml.nn.modules.batchnorm": "_BatchNorm _NormBase=_ChannelNorm"},
    "nn.modules.conv": {"webml.nn.modules.conv": "_ConvNd _ConvTransposeNd"},
    "nn.modules.instancenorm": {"webml.nn.modules.batchnorm": "_InstanceNorm"},
    "nn.modules.lazy": {"webml.nn.modules.lazy": "LazyModuleMixin"},
    "nn.modules.linear": {"webml.nn.modules.attention": "NonDynamicallyQuantizableLinear"},
    "nn.modules.loss": {"webml.nn.modules.loss": "_Loss _WeightedLoss"},
    "nn.modules.module": {
        "webml.nn.modules.module": """_EXTRA_STATE_KEY_SUFFIX _IncompatibleKeys
            register_module_forward_hook register_module_forward_pre_hook
            register_module_full_backward_hook register_module_full_backward_pre_hook"""
    },
    "nn.modules.transformer": {".helpers": "_get_activation_fn _get_clones"},
    "nn.modules.utils": {
        "webml.nn.modules.utils": """_ntuple _single _pair _triple _quadruple
            _reverse_repeat_tuple consume_prefix_in_state_dict_if_present"""
    },
    "ops": {".library": "load_library"},
    "nn.parameter": {"webml.nn.parameter": "is_lazy"},
    "nn.utils": {"webml.nn.utils": "clip_grad_norm=clip_grad_norm_"},
    "nn.utils.spectral_norm": {"webml.nn.utils._spectral_norm": "SpectralNorm"},
    "nn.utils.weight_norm": {"webml.nn.utils._weight_norm": "WeightNorm"},
    "optim.lr_scheduler": {"webml.optim": "Optimizer", "webml.optim.lr_scheduler": "_LRScheduler"},
    "optim.optimizer": {
        ".helpers": "ParamsT required",
        "webml.optim._hooks": "register_optimizer_step_post_hook register_optimizer_step_pre_hook",
    },
    "random": {".seeds": "fork_rng", "webml": f"{_SEEDS} default_generator"},
    "serialization": {
        ".loading": """add_safe_globals clear_safe_globals get_safe_globals
            get_unsafe_globals_in_checkpoint load safe_globals""",
        ".saving": "save",
    },
    "return_types": {".return_types": "cummax cummin kthvalue max median min mode sort topk"},
    "torch_version": {".identity": "TorchVersion"},
    "types": {
        ".helpers": "Device Number _size=SizeLike",
        "builtins": "_bool=bool _float=float _int=int",
        "webml": "_device=device _dtype=dtype",
    },
    "utils._pytree": {
        "webml._pytree": """SUPPORTED_NODES GetAttrKey MappingKey SequenceKey TreeSpec keystr
            register_pytree_node tree_all tree_any tree_flatten tree_flatten_with_path tree_is_leaf
            tree_leaves tree_leaves_with_path tree_map tree_map_ tree_map_only tree_map_with_path
            tree_structure tree_unflatten _dict_flatten _dict_flatten_with_keys _dict_unflatten""",
        "typing:Any": "Context PyTree",
    },
    "utils.data._utils.collate": {"webml.utils.data": "default_collate default_convert"},
    "utils.data.dataloader": {"webml.utils.data": "Dataset IterableDataset Sampler"},
    "utils.hooks": {".helpers": "RemovableHandle"},
    "utils.model_zoo": {".hub": "load_url=load_state_dict_from_url", "tqdm": "tqdm"},
    "version": {None: "cuda hip xpu"},
    "xpu": {".hints:no": "is_available", ".hints:zero": "device_count"},
}

NEUTRAL: dict[str, Row] = {
    "": {
        ".gpu": "Stream",
        ".hints": "get_float32_matmul_precision use_deterministic_algorithms",
        ".hints:no": """are_deterministic_algorithms_enabled
            is_deterministic_algorithms_warn_only_enabled set_flush_denormal""",
        ".hints:nothing": """clear_autocast_cache set_float32_matmul_precision
            set_num_interop_threads set_num_threads set_warn_always""",
        ".hints:one": "get_num_interop_threads get_num_threads",
        ".hints:unchanged": "compile",
    },
    "_C": {".hints": "DispatchKeySet", ".hints:nothing": "_get_tracing_state _log_api_usage_once"},
    "_dynamo": {
        ".hints:no": "is_compiling",
        ".hints:nothing": """graph_break mark_dynamic mark_static mark_static_address
            maybe_mark_dynamic reset""",
        ".hints:unchanged": "allow_in_graph assume_constant_result disable",
    },
    "_dynamo._trace_wrapped_higher_order_op": {".hints:no_effect": "TransformGetItemToIndex"},
    "_dynamo.config": {
        False: "capture_scalar_outputs suppress_errors verbose",
        8: "cache_size_limit recompile_limit",
    },
    "_dynamo.utils": {".hints:no": "is_compile_supported"},
    "_inductor.config": {False: "coordinate_descent_tuning"},
    "accelerator": {".gpu:Stream": "current_stream", ".hints:nothing": "set_stream"},
    "backends": {".hints": "fp32_precision"},
    "backends.cuda": {
        ".hints": "matmul",
        ".hints:no_effect": "sdp_kernel",
        ".hints:nothing": """enable_cudnn_sdp enable_flash_sdp enable_math_sdp
            enable_mem_efficient_sdp""",
    },
    "backends.cudnn": {
        False: "allow_tf32 benchmark deterministic enabled",
        ".hints": "conv fp32_precision rnn",
        ".hints:no": "is_available",
        ".hints:no_effect": "flags",
        ".hints:nothing": "version",
    },
    "backends.mkl": {".hints:no": "is_available"},
    "backends.mkldnn": {False: "enabled", ".hints:no": "is_available"},
    "backends.mps": {".hints:no": "is_macos_or_newer"},
    "compiler": {
        ".hints:no": "is_compiling is_dynamo_compiling is_exporting",
        ".hints:no_effect": "set_stance",
        ".hints:nothing": "cudagraph_mark_step_begin reset",
        ".hints:unchanged": "allow_in_graph assume_constant_result compile disable",
    },
    "cpu": {".hints:nothing": "synchronize"},
    "cuda": {
        ".gpu:Stream": "Stream current_stream default_stream",
        ".hints:no": "is_current_stream_capturing",
        ".hints:no_effect": "StreamContext stream",
        ".hints:nothing": "init ipc_collect set_per_process_memory_fraction set_stream",
    },
    "cuda.nvtx": {".hints:no_effect": "range", ".hints:nothing": "mark range_pop range_push"},
    "distributed": {
        ".distributed": _DISTRIBUTED,
        ".hints:no": "is_gloo_available is_mpi_available is_nccl_available",
        ".hints:yes": "is_available",
    },
    "distributed.tensor": {".distributed": _PLACEMENTS},
    "distributed.tensor.placement_types": {".distributed": _PLACEMENTS},
    "fx": {".hints:unchanged": "wrap"},
    "fx._pytree": {".hints:nothing": "register_pytree_flatten_spec"},
    "jit": {
        ".hints": "annotate",
        ".hints:no": "is_scripting is_tracing",
        ".hints:unchanged": """_overload_method _script_if_tracing export freeze ignore interface
            optimize_for_inference script script_if_tracing script_method trace unused""",
        ".parallel": "ScriptModule",
    },
    "library": {".hints:registration": "register_fake"},
    "multiprocessing": {
        ".distributed": "spawn start_processes=spawn",
        ".hints:nothing": "freeze_support set_sharing_strategy set_start_method",
    },
    "nn": {".parallel": "DataParallel"},
    "nn.attention": {".hints": "SDPBackend", ".hints:no_effect": "sdpa_kernel"},
    "nn.parallel": {".parallel": "DataParallel DistributedDataParallel data_parallel"},
    "nn.parallel.distributed": {".parallel": "DistributedDataParallel"},
    "onnx": {".hints:no": "is_in_onnx_export", ".hints:nothing": "register_custom_op_symbolic"},
    "onnx.symbolic_helper": {".hints:registration": "parse_args"},
    "optim.optimizer": {".hints": "_default_to_fused_or_foreach"},
    "xpu": {".hints:no": "is_current_stream_capturing"},
}

PROVIDED = (REAL, NEUTRAL)

# A name with a capital is a class, whose members follow it in brackets.
IMPORTABLE: dict[str, str] = {
    "": " ".join([*ABSENT, "SymBool SymFloat SymInt jagged"]),
    "_C": "DispatchKey(AutocastCPU AutocastCUDA AutocastXPU) Graph Value",
    "_custom_ops": "get_ctx",
    "_dynamo": "OptimizedModule",
    "_dynamo.eval_frame": "OptimizedModule",
    "_higher_order_ops.associative_scan": "associative_scan",
    "_subclasses": "FakeTensor",
    "_subclasses.fake_tensor": "FakeTensor",
    "ao.quantization": """DeQuantStub QConfig QuantStub convert fuse_modules get_default_qconfig
        prepare prepare_qat quantize_dynamic""",
    "cuda": "CUDAGraph graph mem_get_info",
    "distributed": """DeviceMesh FileStore TCPStore all_to_all_single get_process_group_ranks
        init_device_mesh irecv isend recv send""",
    "distributed._composable.fsdp": "fully_shard",
    "distributed._functional_collectives": "all_to_all_single_autograd wait_tensor",
    "distributed.algorithms.join": "Join",
    "distributed.checkpoint": "load save",
    "distributed.device_mesh": "DeviceMesh init_device_mesh",
    "distributed.fsdp": """CPUOffloadPolicy FSDPModule FullyShardedDataParallel MixedPrecisionPolicy
        fully_shard""",
    "distributed.fsdp.fully_sharded_data_parallel": "FullyShardedDataParallel StateDictType",
    "distributed.optim": "ZeroRedundancyOptimizer",
    "distributed.tensor": "DTensor distribute_tensor",
    "distributed.tensor._utils": "compute_local_shape_and_global_offset",
    "distributed.tensor.placement_types": "_StridedShard",
    "distributions.wishart": "Wishart",
    "export": "Dim ExportedProgram export load save",
    "fx": "Graph GraphModule Interpreter Node Proxy Tracer symbolic_trace",
    "fx.graph_module": "GraphModule _CodeOnlyModule _USER_PRESERVED_ATTRIBUTES_KEY _copy_attr",
    "fx.node": "Argument Node Target map_arg",
    "fx.proxy": "Proxy",
    "hub": "help list load",
    "jit": "RecursiveScriptModule ScriptFunction load save",
    "library": "Library define impl",
    "multiprocessing": "Manager Pool Process Queue get_context",
    "nested": "as_nested_tensor nested_tensor",
    "nn.attention.flex_attention": """AuxRequest BlockMask _DEFAULT_SPARSE_BLOCK_SIZE and_masks
        create_block_mask flex_attention or_masks""",
    "onnx": "export",
    "onnx.symbolic_opset11": "select squeeze unsqueeze",
    "quantization": "DeQuantStub QuantStub convert prepare quantize_dynamic",
    "utils.cpp_extension": "load load_inline",
}
