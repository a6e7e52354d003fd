"""A model behind an OpenAI-compatible server."""

import os
from typing import Any

import openai

from efs_fast.base.errors import ArgumentError, ModelError, RefusedError, first_line
from efs_fast.results.selection import Selection


class RemoteModel:
    """Answers questions with a model behind an OpenAI-compatible server.

    The API key comes from EFS_VLM_API_KEY. OPENAI_API_KEY is a fallback for api.openai.com only.

    Args:
        name: The model's name on the server.
        base_url: The address of the server's API.
        max_tokens: The most tokens in an answer.
        max_side: Frames are scaled down so that neither side has more pixels than this.

    Raises:
        ArgumentError: If `base_url` is not usable.
    """

    def __init__(self, name: str, base_url: str, max_tokens: int, max_side: int) -> None:
        self._name, self._max_side = name, max_side
        try:
            self._client = openai.OpenAI(
                base_url=base_url, api_key=os.environ.get("EFS_VLM_API_KEY") or "none"
            )
        except Exception as error:  # the client's HTTP library raises types of its own
            raise ArgumentError(f"--base-url is not usable: {first_line(error)}") from error
        self._options: dict[str, Any] = {"max_completion_tokens": max_tokens}
        url = self._client.base_url
        self._host = url.host  # for messages, since the whole address may hold a password
        # The user's OpenAI key, organisation and project are sent only to OpenAI.
        if (url.scheme, url.host) == ("https", "api.openai.com"):
            self._client.api_key = os.environ.get("EFS_VLM_API_KEY") or os.environ.get(
                "OPENAI_API_KEY", "none"
            )
        else:
            self._client.organization = self._client.project = None
            self._options["temperature"] = 0  # not for OpenAI, whose reasoning models refuse it

    def answer(self, prompt: str, selection: Selection | None = None) -> str:
        """Return the model's answer to `prompt`, showing it the frames of `selection` if one is given.

        Raises:
            RefusedError: If the server rejects this particular request, or the model runs out of tokens
                before it answers.
            ModelError: If the server cannot be reached, refuses for another reason, or sends no chat
                completion.
        """
        messages: Any = [{"role": "user", "content": prompt}]
        if selection is not None:
            messages = selection.openai_messages(prompt, self._max_side)
        try:
            reply = self._client.chat.completions.create(model=self._name, messages=messages, **self._options)
            answer = (reply.choices[0].message.content or "").strip()
            if not answer and reply.choices[0].finish_reason == "length":
                raise RefusedError("the model used up its tokens before it answered; raise --max-tokens")
            return answer
        except openai.APIStatusError as error:
            error_type = RefusedError if error.status_code in (400, 413, 422) else ModelError
            hint = "; set EFS_VLM_API_KEY" if error.status_code == 401 else ""
            raise error_type(
                f"the server at {self._host} refused: {first_line(error)[:500]}{hint}"
            ) from error
        except openai.OpenAIError as error:
            cause = first_line(error.__cause__ or error)
            raise ModelError(f"cannot reach the server at {self._host}: {cause}") from error
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise ModelError(
                f"the server at {self._host} sent no chat completion; check --base-url"
            ) from error
