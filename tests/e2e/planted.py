"""A bug for Driver.plant, so that no test needs the installed torch to have one."""

ZEROED_BIASES = """
    from torch.distributed.checkpoint import state_dict as api

    real_load = api.set_model_state_dict

    def set_model_state_dict(model, *arguments, **options):
        result = real_load(model, *arguments, **options)
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.detach().zero_()
        return result

    api.set_model_state_dict = set_model_state_dict
"""

KNOWN_LIST = """\
format = 1
[[bug]]
id = "zeroed-biases"
title = "set_model_state_dict zeroes every bias"
symptom = [{ kind = "values", step = "load", message = "zeros" }]
"""
